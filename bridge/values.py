"""JSON that Ruby can read back, spelled as Ruby spells it, with every number left as it was written."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

BOM = b"\xef\xbb\xbf"
#: How deep a job's arguments may be nested.
MAX_DEPTH = 64
STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'

_UP_TO_AN_ESCAPE = re.compile(rb'([^"]*+(?:"[^"\\]*+"[^"]*+)*+)(%b|$)' % STRING)
_LONE_SURROGATE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
# A string need not close here. Otherwise cut-off text would be scanned again from every quote in it.
_NOT_A_NUMBER = re.compile(STRING + rb"?|(NaN|Infinity)", re.DOTALL)
#: Ruby cuts an exponent off at 19,999, so a float long enough to need more becomes Infinity or zero.
_MOST_FLOAT_DIGITS = 2000
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_FLOATS = re.compile(STRING + rb"|([0-9]++[.eE][0-9]*+)|[0-9]++")
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


class NotJSON(ValueError):
    """The text is not JSON at all. The message completes "the text …"."""


def clean(text: bytes, max_depth: int) -> tuple[bytes, Any]:
    """`text` made compact, and its value. Raises ValueError for what would break or mislead a worker."""
    if len(text) > 2 * max_depth and _deeper_than(text, max_depth):
        raise ValueError(f"is nested more than {max_depth} levels deep")
    try:
        value = _decode(text)
    except msgspec.ValidationError:
        return _clean_with_huge_numbers(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise explain(text, error) from None
    rewritten = _encode(value)
    if rewritten == text:
        return text, value
    return _respell(text, rewritten.count(b":")), value


def load(text: bytes) -> Any:
    """The value of JSON text, with integers of any size."""
    try:
        return _decode(text)
    except msgspec.ValidationError:
        # Through Decimal, since int() refuses more than 4,300 digits of text.
        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def explain(text: bytes, error: Exception) -> ValueError:
    """Why the decoder refused `text`, in terms of what the sender can change."""
    if isinstance(error, RecursionError):
        return ValueError(f"is nested too deep; arguments may have at most {MAX_DEPTH} levels")
    try:
        text.decode()
    except UnicodeDecodeError as bad:
        return NotJSON(f"is not valid UTF-8: it has the byte 0x{text[bad.start]:02X} at offset {bad.start}")
    if half := next(filter(None, _LONE_SURROGATE.findall(text)), None):
        return NotJSON(f"has {half.decode(errors='replace')}, a lone surrogate, which is not Unicode text")
    if word := next(filter(None, _NOT_A_NUMBER.findall(text)), None):
        return NotJSON(f"has {word.decode()}, which is not a JSON number")
    reason = str(error).removeprefix("JSON is malformed: ") if text.strip() else "it is empty"
    return NotJSON(f"is not valid JSON: {reason}")


def _deeper_than(text: bytes, limit: int) -> bool:
    if text.count(b"[") + text.count(b"{") <= limit:
        return False
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACKETS, _NOT_STRUCTURE)
    # Quotes that touch enclose nothing, so dropping them keeps every other one's side.
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if b"[" * (limit + 1) in brackets:
        return True
    for _ in range(limit):
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets


def _respell(text: bytes, colons: int) -> bytes:
    """Drops spaces and needless escapes. `colons` is how many the decoded value has when written again."""
    text = msgspec.json.format(text, indent=-1)
    if b"\\u" in text or b"\\/" in text:
        text = _UP_TO_AN_ESCAPE.sub(lambda match: match[1] + (match[2] and _encode(_decode(match[2]))), text)
    if text.count(b":") != colons:
        raise ValueError("has an object with the same key twice, which workers read in different ways")
    if len(text) > _MOST_FLOAT_DIGITS and _has_long_float(text):
        raise ValueError(
            f"has a float with over {_MOST_FLOAT_DIGITS:,} digits in a row, which Ruby may misread"
        )
    return text


def _has_long_float(text: bytes) -> bool:
    run, zeros = b"0" * (_MOST_FLOAT_DIGITS + 1), text.translate(_DIGITS)
    return run in zeros and any(run in number for number in _FLOATS.findall(zeros))


def _clean_with_huge_numbers(text: bytes) -> tuple[bytes, Any]:
    """msgspec stops at a float that overflows, which we refuse, and at a very long integer, which we keep."""

    def finite(number: str) -> float:
        if math.isinf(value := float(number)):
            raise OverflowError(f"has the number {number[:30]}, which is too large for a float")
        return value

    try:
        msgspec.json.format(text, indent=-1)
        value = json.loads(text.decode(), parse_int=Decimal, parse_float=finite)
    except OverflowError as error:
        raise ValueError(*error.args) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise explain(text, error) from None
    return _respell(text, _encode(value).count(b":")), value
