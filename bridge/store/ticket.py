"""The token with which a worker reports on a long job."""

import base64
import contextlib
import re
from typing import NamedTuple, Self

from bridge import names

_TICKET = re.compile(rf"({names.QUEUE.pattern}) ({names.QUEUE.pattern}) ([0-9]{{1,12}}) ([ -~]{{1,200}})")


class Ticket(NamedTuple):
    """What a delivery's token says: all that a gateway needs, even one that does not know the route yet."""

    route: str
    queue: str
    #: `pending_timeout`, in milliseconds.
    timeout: str
    lease: str

    @property
    def token(self) -> str:
        return base64.urlsafe_b64encode(" ".join(self).encode()).decode().rstrip("=")

    @classmethod
    def read(cls, token: str) -> Self | None:
        with contextlib.suppress(ValueError):
            if match := _TICKET.fullmatch(base64.urlsafe_b64decode(token + "==").decode()):
                return cls(*match.groups())
        return None
