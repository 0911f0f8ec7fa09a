"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

import sys

from bridge.errors import ConfigError, RedisUnavailableError, StartupError


def main() -> None:
    from cyclopts import CycloptsError

    from bridge.cli.commands import app

    try:
        app(exit_on_error=False)
    except CycloptsError:
        sys.exit(2)
    except ConfigError as error:
        print(f"resque-bridge: bad configuration: {error}", file=sys.stderr)
        sys.exit(2)
    except (StartupError, RedisUnavailableError) as error:
        sys.exit(f"resque-bridge: {error}")
