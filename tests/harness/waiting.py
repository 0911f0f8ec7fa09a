"""Tests poll for a condition; they do not sleep."""

import asyncio
import time


def until(condition, timeout=20.0):
    """Returns the first truthy value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.01)
    return value


async def until_async(condition, timeout=20.0):
    return await asyncio.to_thread(until, condition, timeout)


def holds_for(condition, seconds):
    """For showing that something does not happen."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.02)
