"""JSON that any parser reads back unchanged. Anything less could spoil a whole batch."""

import json

from .errors import invalid

MAX_DEPTH = 64
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def encode(value: object, pointer: str) -> bytes:
    _check_shape(value, pointer, 1)
    try:
        return _encoder.encode(value).encode()
    except UnicodeEncodeError:
        raise invalid(pointer, "holds a lone surrogate, which is not valid Unicode") from None
    except (TypeError, ValueError) as error:
        raise invalid(pointer, f"is not JSON: {error}") from None


def _check_shape(value: object, pointer: str, depth: int) -> None:
    if not isinstance(value, dict | list | tuple):
        return
    if depth > MAX_DEPTH:
        raise invalid(pointer, f"is nested more than {MAX_DEPTH} levels deep, or is circular")
    if isinstance(value, dict):
        # json would turn 1 into "1", which changes the value and may repeat a key.
        if not all(isinstance(key, str) for key in value):
            raise invalid(pointer, "holds a dict whose keys are not all strings")
        value = list(value.values())
    for item in value:
        _check_shape(item, pointer, depth + 1)
