"""Durations as people write them."""

import re

DAY = 86_400.0
TEN_YEARS = 3653 * DAY

_UNITS = {"ms": 0.001, "": 1.0, "s": 1.0, "m": 60.0, "h": 3600.0, "d": DAY}
_FORM = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(ms|s|m|h|d|)\s*", re.IGNORECASE | re.ASCII)


def parse_duration(value: object) -> float:
    """Seconds, from a number of them or a string such as "250ms". Raises ValueError."""
    if isinstance(value, str) and (match := _FORM.fullmatch(value)):
        value = float(match[1]) * _UNITS[match[2].lower()]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('must be a number of seconds or a string such as "250ms", "30s", "5m", "2h" or "7d"')
    if not 0 <= value <= TEN_YEARS:
        raise ValueError("must be a duration from zero to 10 years")
    return float(value)


def milliseconds(seconds: float) -> int:
    """Never zero, which Redis takes as no time limit or refuses."""
    return max(1, round(seconds * 1000))


def named_duration(name: str, value: object) -> float:
    """Seconds, from the Python argument `name`."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ValueError(f"`{name}` {error}") from None
