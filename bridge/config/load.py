"""Reads the configuration from flags, the environment and the file, in that order of precedence."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from bridge.config.fields import File
from bridge.config.model import Config
from bridge.config.rules import check_rules
from bridge.errors import ConfigError, suggest

DEFAULT_FILE = Path("bridge.toml")


def load_config(file: Path | None = None, **flags: object) -> Config:
    """`flags` are top-level keys; those that are None were not given."""
    if file is None and (named := os.environ.get("BRIDGE_CONFIG")):
        file = Path(named)
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    data = _read(file) if file else {}
    if url := os.environ.get("BRIDGE_REDIS_URL"):
        data["redis"] = url
    data |= {key: value for key, value in flags.items() if value is not None}
    return build_config(data, file.absolute().parent if file else Path.cwd())


def build_config(data: dict[str, Any], folder: Path) -> Config:
    if str(data.get("grpc")).lower() == "false":
        data = data | {"grpc": None}
    config: Config = _convert(data, inspect.type_info(Config), "", folder)
    for name, route in config.routes.items():
        route.queues = route.queues or [name]
    check_rules(config)
    return config


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(File(file).read_text("config"))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not valid TOML: {error}") from None


def _convert(value: Any, kind: inspect.Type, key: str, folder: Path) -> Any:
    """Walks tables itself, because msgspec's errors leave out the names of a dictionary's keys."""
    match kind, value:
        case inspect.StructType(), dict():
            return _convert_table(value, kind, key, folder)
        case inspect.DictType(), dict():
            return {name: _convert(v, kind.value_type, _join(key, name), folder) for name, v in value.items()}
        case inspect.UnionType(), None if kind.includes_none:
            return None
        case inspect.UnionType(types=(inspect.LiteralType(values=words), _)), str() if value not in words:
            hint = suggest(value, map(str, words))
            raise ConfigError(
                f'{key}: not a valid choice; {hint} To name a queue, write {{ queue = "name" }}'
            )
        case inspect.UnionType(), _:
            tables = [option for option in kind.types if isinstance(option, inspect.StructType)]
            return _convert(
                value, tables[0] if tables and isinstance(value, dict) else kind.types[0], key, folder
            )
        case inspect.CustomType(), _:
            try:
                return kind.cls.parse(value, folder)  # type: ignore[attr-defined]
            except ValueError as error:
                raise ConfigError(f"{key}: {error}") from None
        case inspect.LiteralType(), _ if value not in kind.values:
            raise ConfigError(f"{key}: not a valid choice; {suggest(str(value), map(str, kind.values))}")
        case inspect.StructType() | inspect.DictType(), _:
            raise ConfigError(f"{key}: must be a table")
    return value


def _convert_table(table: dict[str, Any], kind: inspect.StructType, key: str, folder: Path) -> Any:
    fields = {field.name: field for field in kind.fields}
    for name in table:
        if name not in fields:
            misplaced = name in Config.__struct_fields__
            hint = "it belongs above the file's first [table]" if misplaced else suggest(name, fields)
            raise ConfigError(f"{_join(key, name)}: unknown key; {hint}")
    converted = {name: _convert(v, fields[name].type, _join(key, name), folder) for name, v in table.items()}
    try:
        return msgspec.convert(converted, kind.cls)
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$")
        fault = fault.replace("Object missing required field", "needs the key").replace(" | null", "")
        raise ConfigError(f"{(key + path).strip('.`')}: {fault[0].lower()}{fault[1:]}") from None


def _join(key: str, name: str) -> str:
    part = name if re.fullmatch(r"[\w-]+", name) else msgspec.json.encode(name).decode()
    return f"{key}.{part}" if key else part
