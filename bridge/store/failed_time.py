"""The times in failed entries, as we write them and as Resque and its ports do."""

import contextlib
import re
import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_tz
from functools import lru_cache
from typing import Literal

_TIME = re.compile(r"(\d{4})[/-](\d\d)[/-](\d\d)[ T](\d\d):(\d\d):(\d\d)(?:\.\d+)? ?(\S*)")


def failure_time(now: float, zone: Literal["UTC", "+0000"] = "UTC") -> str:
    return time.strftime(f"%Y/%m/%d %H:%M:%S {zone}", time.gmtime(now))


def parse_time(text: object) -> datetime | None:
    if not isinstance(text, str):
        return None
    with contextlib.suppress(ValueError, OverflowError):
        if match := _TIME.match(text):
            year, month, day, hour, minute, second = map(int, match.groups()[:6])
            offset = _offset(match[7])
        # node-resque and php-resque spell the month out.
        elif parsed := parsedate_tz(text[:100].replace("GMT+", "+").replace("GMT-", "-")):
            year, month, day, hour, minute, second = parsed[:6]
            offset = parsed[9] or 0
        else:
            return None
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC) - timedelta(seconds=offset)
    return None


@lru_cache(maxsize=64)
def _offset(zone: str) -> int:
    """Ruby writes its host's zone, often as an abbreviation. One that we cannot place counts as UTC."""
    if zone in time.tzname:
        return -(time.timezone if zone == time.tzname[0] else time.altzone)
    digits = zone.replace(":", "").ljust(5, "0") if zone.startswith(("+", "-")) else zone
    parsed = parsedate_tz(f"1 Jan 2000 00:00:00 {digits}")
    return (parsed and parsed[9]) or 0
