"""What queues, classes and jobs may be called."""

import re
import secrets
from collections.abc import Iterator

QUEUE = re.compile(r"[A-Za-z0-9_:.-]{1,200}")
QUEUE_RULE = "letters, digits and _ : . - (up to 200)"
CLASS = re.compile(r"[A-Za-z0-9_:.\\/-]{1,200}")
CLASS_RULE = "letters, digits and _ : . \\ / - (up to 200)"
# No dot: a Standard Webhooks signature joins the id and the timestamp with one.
JOB_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")

RESERVED_PREFIX = "Bridge::"
RAW_CLASS = "Bridge::Raw"
ACTIVE_JOB_WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"


def id_prefix() -> str:
    """The start of a random UUID. Three hex digits complete it, which is far cheaper than a UUID per job."""
    digits = secrets.token_hex(14)
    return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-8{digits[15:18]}-{digits[18:27]}"


def job_ids() -> Iterator[str]:
    endings = [f"{n:03x}" for n in range(4096)]
    while True:
        yield from map(id_prefix().__add__, endings)
