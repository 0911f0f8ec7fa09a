"""The command line with the metrics' counting taken out, to measure what that costs."""

from bridge.cli import main
from bridge.store.writer import Writer
from bridge.tally import RouteTally

for owner, name in ((Writer, "_count"), (RouteTally, "time_attempt")):
    assert hasattr(owner, name)
    setattr(owner, name, lambda *_: None)
main()
