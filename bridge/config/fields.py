"""The kinds of value that a configuration holds, beyond TOML's own."""

import base64
import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from bridge.duration import parse_duration
from bridge.errors import ConfigError


class Duration(float):
    """Seconds."""

    @classmethod
    def parse(cls, value: object, folder: Path) -> Self:
        return cls(parse_duration(value))


class Rate(float):
    """Attempts per second."""

    @classmethod
    def parse(cls, value: object, folder: Path) -> Self:
        match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*/\s*([smh])\s*", str(value).lower())
        if not match or not float(match[1]):
            raise ValueError('must be a rate above zero, such as "100/s", "30/m" or "500/h"')
        return cls(float(match[1]) / {"s": 1, "m": 60, "h": 3600}[match[2]])


class File(str):
    """A path, relative to the configuration file."""

    @classmethod
    def parse(cls, value: object, folder: Path) -> Self:
        if not isinstance(value, str) or "\0" in value:
            raise ValueError("must be a file's path")
        return cls(folder / os.path.expanduser(value))

    def read_pem(self, key: str) -> bytes:
        text = self.read_text(key)
        if "-----BEGIN " not in text:
            raise ConfigError(f"{key}: {self} is not a PEM file")
        return f"{text}\n".encode()

    def read_text(self, key: str) -> str:
        """`key` names the file in errors."""
        try:
            return Path(self).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ConfigError(f"{key}: cannot read {self}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            raise ConfigError(
                f"{key}: {self} is not UTF-8 (at byte {error.start}); save it as UTF-8"
            ) from None


class Address:
    """Where to listen."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port

    @classmethod
    def parse(cls, value: object, folder: Path = Path()) -> Self:
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", str(value).strip())
        if not match or int(match[3]) > 65535:
            raise ValueError('must be a host and a port, such as "127.0.0.1:8080" or "0.0.0.0:8080"')
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Secret:
    """Read only when needed, so that a process needs only the secrets of its role. It never prints."""

    def __init__(self, text: str = "", env: str | None = None, file: File | None = None) -> None:
        self._text = text
        self._env = env
        self._file = file

    @classmethod
    def parse(cls, value: object, folder: Path) -> Self:
        match value:
            case str():
                return cls(value)
            case {"env": str(name), **rest} if not rest:
                # Errors repeat the name, and a template may have put the secret in its place.
                if name.startswith("whsec_") or not re.fullmatch(r"[\w.-]+", name):
                    raise ValueError('`env` must be the bare name of a variable, such as { env = "TOKEN" }')
                return cls(env=name)
            case {"file": str(path), **rest} if not rest:
                return cls(file=File.parse(path, folder))
        raise ValueError('must be a string, { env = "NAME" } or { file = "path" }')

    def reveal(self, key: str) -> str:
        """The text; `key` names it in errors."""
        if self._env is not None:
            text, where = os.environ.get(self._env, ""), f"the environment variable {self._env} is unset or"
        elif self._file is not None:
            text, where = self._file.read_text(key), f"{self._file} is"
        else:
            text, where = self._text, "it is"
        if not text.strip():
            raise ConfigError(f"{key}: {where} empty")
        return text.strip()

    def __repr__(self) -> str:
        return "<secret>"


class SigningSecrets(tuple[Secret, ...]):
    """One secret, or several while rotating."""

    @classmethod
    def parse(cls, value: object, folder: Path) -> Self:
        if value == []:
            raise ValueError("the list is empty; leave the key out to send jobs unsigned")
        return cls(Secret.parse(one, folder) for one in (value if isinstance(value, list) else [value]))

    def keys(self, key: str) -> list[bytes]:
        encoded = [secret.reveal(key).removeprefix("whsec_").rstrip("=") for secret in self]
        if not all(re.fullmatch(r"[A-Za-z0-9+/]+", text) and len(text) % 4 != 1 for text in encoded):
            raise ConfigError(f"{key}: must be `whsec_` and base64; `resque-bridge secret` makes one")
        return [base64.b64decode(text + "==") for text in encoded]


class Target:
    """A route's address. Only its scheme, host and port print, since the rest may hold credentials."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = url
        self.scheme = parts.scheme
        self.is_grpc = parts.scheme in ("grpc", "grpcs")
        self.is_tls = parts.scheme in ("https", "grpcs")
        default_port = {"http": 80, "https": 443, "grpc": None, "grpcs": 443}[parts.scheme]
        port = default_port if parts.port is None else parts.port
        extras = self.is_grpc and (parts.path.strip("/") or parts.query or "@" in parts.netloc)
        if not parts.hostname or not port or extras or re.search(r"[\s<>]", url):
            raise ValueError
        parts.hostname.encode("idna")  # Raises for a name that no resolver takes, such as a..b.
        self.address = Address(parts.hostname, port)

    @classmethod
    def parse(cls, value: object, folder: Path = Path()) -> Self:
        try:
            return cls(str(value).strip())
        except KeyError, ValueError:
            raise ValueError("must be http://…, https://…, grpc://host:port or grpcs://host:port") from None

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.address}"
