"""Finds the gateway and calls its admin API. http.client uses no proxy and follows no redirect."""

import contextlib
import json
import re
import ssl
from collections.abc import Iterator
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

from bridge.config.fields import Address, File
from bridge.errors import ConfigError

if TYPE_CHECKING:
    from bridge.cli.operate import Options
    from bridge.config.model import Config

_CONNECT_TIMEOUT = 5.0
_SILENCE_TIMEOUT = 120.0
_REACHED_AT = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class CallError(Exception):
    """The gateway refused a call, or its answer did not arrive."""


class AdminClient:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._url = _parse_url(options.url or self._configured_url())
        self._token = (options.token or "").strip() or self._configured_token()
        if not self._token.isprintable():
            raise ConfigError("token: it must be one line of text")
        self._tls = self._tls_context() if self._url.scheme == "https" else None

    def call(self, method: str, *path: str, query: dict[str, Any] | None = None, body: object = None) -> Any:
        with self._request(method, path, query, body) as response:
            return None if response.status == 204 else json.loads(response.read())

    def follow(self, *path: str, body: object) -> Iterator[dict[str, Any]]:
        """The progress of a bulk call, up to the line that says it has finished."""
        with self._request("POST", path, None, body) as response:
            for progress in map(json.loads, response):
                if "error" in progress:
                    raise CallError(progress["error"]["detail"])
                yield progress
                if progress["finished"]:
                    return
        raise CallError("the gateway hung up before it had finished")

    @contextlib.contextmanager
    def _request(
        self, method: str, path: tuple[str, ...], query: dict[str, Any] | None, body: object
    ) -> Iterator[HTTPResponse]:
        url = self._url
        target = "/".join([url.path.rstrip("/"), "v1/admin", *(_quote(part) for part in path)])
        if query:
            target += "?" + urlencode(query, errors="surrogateescape")
        headers: dict[str, bytes] = {"content-type": b"application/json"}
        if self._token:
            headers["authorization"] = f"Bearer {self._token}".encode()
        connection = (
            HTTPSConnection(url.netloc, timeout=_CONNECT_TIMEOUT, context=self._tls)
            if self._tls
            else HTTPConnection(url.netloc, timeout=_CONNECT_TIMEOUT)
        )
        try:
            connection.connect()
            connection.sock.settimeout(_SILENCE_TIMEOUT)
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            with connection.getresponse() as response:
                if response.status >= 300:
                    raise CallError(self._refusal(response))
                yield response
        except (OSError, HTTPException) as error:
            raise CallError(f"no answer from {url.geturl()}: {self._explain(error)}") from None
        except json.JSONDecodeError, UnicodeDecodeError:
            raise CallError(f"{url.geturl()} did not answer with JSON; is it a gateway?") from None
        finally:
            connection.close()

    def _refusal(self, response: HTTPResponse) -> str:
        if response.getheader("content-type") != "application/problem+json":
            return f"{self._url.geturl()} answered {response.status} {response.reason}; is it a gateway?"
        detail: str = json.loads(response.read()).get("detail", response.reason)
        if response.status in (401, 403):
            return f"{detail}. Give an admin token with --token or BRIDGE_TOKEN."
        if response.status == 404 and "/openapi.json" in detail:
            return f"{self._url.geturl()} has no such admin call; a process with `--role worker` has none"
        return detail

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}). For a private CA, give --ca."
        reason = getattr(error, "strerror", None) or str(error)
        hung_up = isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError)
        if self._tls and hung_up and not self._options.cert:
            return f"{reason}. If it wants a client certificate, give --cert and --key."
        return f"{reason}. --url or BRIDGE_URL names the gateway."

    @cached_property
    def _config(self) -> Config:
        from bridge.config.load import load_config

        return load_config(self._options.config)

    def _configured_url(self) -> str:
        http = self._config.http
        address = Address(_REACHED_AT.get(http.host, http.host), http.port)
        return f"{'https' if self._config.tls else 'http'}://{address}"

    def _configured_token(self) -> str:
        for name, token in self._config.tokens.items():
            with contextlib.suppress(ConfigError):
                if token.admin:
                    return token.token.reveal(name)
        return ""

    def _tls_context(self) -> ssl.SSLContext:
        options = self._options
        try:
            if options.ca:
                context = ssl.create_default_context(cadata=_certificates(File(options.ca), "--ca"))
            elif not options.url and self._config.tls:
                # The listening address is seldom a name on the certificate. Trusting that one
                # certificate alone proves more than a name would.
                own = _certificates(self._config.tls.cert, "tls.cert", most=1)
                context = ssl.create_default_context(cadata=own)
                context.check_hostname = False
            else:
                context = ssl.create_default_context()
            if options.cert:
                context.load_cert_chain(options.cert, options.key or None)
            elif options.key:
                raise ConfigError("--key: it needs --cert too")
        except OSError as error:
            raise ConfigError(f"--ca, --cert or --key: cannot use the file: {error.strerror}") from None
        return context


def _certificates(file: File, key: str, most: int | None = None) -> str:
    pattern = r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\r\n]+-----END CERTIFICATE-----"
    if not (found := re.findall(pattern, file.read_text(key))):
        raise ConfigError(f"{key}: {file} holds no PEM certificate")
    return "\n".join(found[:most])


def _parse_url(text: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(text.strip())
        plain = re.fullmatch(r"[!-~]+", url.geturl()) and not ("@" in url.netloc or url.query or url.fragment)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
            return url
    raise ConfigError(
        "the gateway's address must be like http://127.0.0.1:8080; give it with --url or BRIDGE_URL"
    )


def _quote(part: str) -> str:
    return quote(part.strip(), safe="", errors="surrogateescape")
