"""Turns Active Job's wrapper into the class and arguments that `perform_later` was given."""

from dataclasses import replace
from typing import Any

from .delivery import Delivery

WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"
MARKERS = {"_aj_ruby2_keywords", "_aj_symbol_keys", "_aj_hash_with_indifferent_access"}


def unwrap(job: Delivery) -> Delivery:
    match job.args:
        case [{"job_class": str(name), "arguments": list(arguments)}] if job.class_name == WRAPPER:
            args = _plain(arguments)
            # `_aj_symbol_keys` alone marks a positional hash.
            has_kwargs = args and isinstance(arguments[-1], dict) and "_aj_ruby2_keywords" in arguments[-1]
            kwargs = args.pop() if has_kwargs else {}
            return replace(job, class_name=name, args=args, kwargs=kwargs)
    return job


def _plain(value: Any) -> Any:
    match value:
        case list():
            return [_plain(item) for item in value]
        # Rails' own serializers: symbols, times, durations, decimals.
        case {"_aj_serialized": str(by), "value": inner} if by.startswith("ActiveJob::Serializers::"):
            return inner
        case dict():
            return {key: _plain(item) for key, item in value.items() if key not in MARKERS}
    return value
