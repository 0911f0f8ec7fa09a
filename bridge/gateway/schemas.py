"""Checks a job's arguments against its class's JSON Schema."""

from itertools import islice
from pathlib import Path
from typing import Any
from urllib.request import url2pathname

import jsonschema_rs
import msgspec

from bridge.config.fields import File
from bridge.config.model import Schema
from bridge.errors import ConfigError, Problem, json_pointer

_MOST_ERRORS = 10
#: The library finds every error before it yields one, so large arguments get only their first.
_ALL_ERRORS_BELOW = 10_000


class ArgsSchema:
    def __init__(self, schema: Schema, key: str) -> None:
        def read(path: str) -> Any:
            try:
                return msgspec.json.decode(File(path).read_text(key))
            except msgspec.DecodeError as error:
                raise ConfigError(f"{key}: {path} is not valid JSON: {error}") from None

        def retrieve(uri: str) -> Any:
            if not uri.startswith("file:"):
                raise ValueError("only files may be referred to")
            return read(url2pathname(uri, require_scheme=True))

        source = schema.source
        document = source if isinstance(source, dict) else read(source)
        base = Path(source).absolute() if isinstance(source, str) else schema.folder / "bridge.toml"
        try:
            self._validator = jsonschema_rs.validator_for(
                document, validate_formats=True, retriever=retrieve, base_uri=base.absolute().as_uri()
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ConfigError(f"{key}: not a valid JSON Schema: {str(error).splitlines()[0]}") from None

    def check(self, args: Any, size: int) -> None:
        if self._validator.is_valid(args):
            return
        try:
            errors = self._errors(args, size)
            faults = [(json_pointer("args", *each.instance_path), _shorten(each.message)) for each in errors]
        except ValueError:
            # The library cannot put an integer of more than 4,300 digits into an error.
            faults = [("/args", "a value with a very long integer breaks a rule")]
        raise Problem(422, f"the arguments do not fit the class's schema: {faults[0][1]}", faults)

    def _errors(self, args: Any, size: int) -> list[jsonschema_rs.ValidationError]:
        if size < _ALL_ERRORS_BELOW:
            return list(islice(self._validator.iter_errors(args), _MOST_ERRORS))
        try:
            self._validator.validate(args)
        except jsonschema_rs.ValidationError as error:
            return [error]
        return []


def _shorten(message: str) -> str:
    # The value comes first and the rule last.
    return message if len(message) <= 300 else f"{message[:100]} … {message[-200:]}"
