"""Wraps a job as Rails' Active Job does. It works on compact JSON text, so numbers keep their spelling."""

import re
import time
from typing import Any

import msgspec

from bridge.errors import Problem, excerpt
from bridge.values import STRING

_RECORD = rb'\{"_aj_globalid":"gid://[^"\\/]++/[^"\\/]++/(?:[^"\\]++|\\.)++"\}'
# Skips to the next thing that matters: a record, a marker key, or the end of an object.
_NEXT = re.compile(
    rb'((?:[^"{}]++|(?!(?="_aj_)%b:)%b|(?!%b|\{\})\{)*+)(?:(%b)|(\{\}|\})|(%b)|$)'
    % (STRING, STRING, _RECORD, _RECORD, STRING)
)
_HASH_ENDS = {b"{}": b'{"_aj_symbol_keys":[]}', b"}": b',"_aj_symbol_keys":[]}'}
_KEYWORDS = "_aj_ruby2_keywords"
_ARGS = (
    b'[{"job_class":%b,"job_id":"%b","provider_job_id":null,"queue_name":"%b","priority":null,"arguments":%b,'
    b'"executions":0,"exception_executions":{},"locale":null,"timezone":null,"enqueued_at":"%b"}]'
)


def wrap(
    class_name: str, queue: str, job_id: str, args: bytes, keywords: tuple[bytes, Any] | None, now: float
) -> bytes:
    """The wrapper's arguments. `keywords` is the text and value of `kwargs`."""
    arguments = _mark(args, "/args")
    if keywords and keywords[1]:
        text, value = keywords
        if "_aj_globalid" in value:
            raise _reserved("/kwargs", "_aj_globalid")
        hash_ = _mark(text, "/kwargs").removesuffix(_HASH_ENDS[b"}"])
        hash_ += b',"%b":%b}' % (_KEYWORDS.encode(), msgspec.json.encode(list(value)))
        arguments = arguments[:-1] + (b"," if args != b"[]" else b"") + hash_ + b"]"
    enqueued_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)).encode()
    return _ARGS % (msgspec.json.encode(class_name), job_id.encode(), queue.encode(), arguments, enqueued_at)


def _mark(text: bytes, pointer: str) -> bytes:
    def mark(match: re.Match[bytes]) -> bytes:
        skipped, record, end, marker = match.groups()
        if marker:
            raise _reserved(pointer, marker[1:-1].decode())
        return skipped + (_HASH_ENDS[end] if end else record or b"")

    return _NEXT.sub(mark, text) if b"{" in text else text


def plain_arguments(wrapper_args: list[Any]) -> list[Any]:
    """The `args` that a job which came already wrapped stands for, so that it passes the same checks."""
    arguments = wrapper_args[0].get("arguments", [])
    if not isinstance(arguments, list):
        raise Problem.at("/args/0/arguments", "`arguments` must be an array")
    plain: list[Any] = _unmark(arguments)
    has_keywords = arguments and isinstance(arguments[-1], dict) and _KEYWORDS in arguments[-1]
    return plain[:-1] if has_keywords else plain


def _unmark(value: Any) -> Any:
    if isinstance(value, list):
        return [_unmark(item) for item in value]
    if not isinstance(value, dict):
        return value
    markers = [key for key in value if key.startswith("_aj_")]
    if markers == ["_aj_globalid"] and re.fullmatch(_RECORD, msgspec.json.encode(value)):
        return value
    for position, marker in enumerate(markers):
        # Active Job writes one to a hash. With two, it would not read the hash as we do.
        if position or not _describes_keys(marker, value[marker]):
            raise _reserved("/args/0/arguments", marker)
    return {key: _unmark(item) for key, item in value.items() if key not in markers}


def _describes_keys(marker: str, value: Any) -> bool:
    """Active Job deserializes a marker's value too, so nothing else may hide in it."""
    if marker in ("_aj_symbol_keys", _KEYWORDS):
        return isinstance(value, list) and all(isinstance(key, str) for key in value)
    return marker == "_aj_hash_with_indifferent_access" and value is True


def _reserved(pointer: str, key: str) -> Problem:
    return Problem.at(
        pointer,
        f"the key `{excerpt(key)}` is reserved by Active Job; the only one allowed is a record, "
        'written as {"_aj_globalid": "gid://app/User/1"}',
    )
