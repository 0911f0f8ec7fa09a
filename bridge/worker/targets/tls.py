"""A route's TLS files. Left to the libraries, a bad one would only look like a target that is down."""

import ssl
from typing import NamedTuple

from bridge.config.model import Route
from bridge.errors import ConfigError


class Pems(NamedTuple):
    ca: bytes | None = None
    key: bytes | None = None
    cert: bytes | None = None


def read_pems(name: str, route: Route) -> Pems:
    if not (tls := route.tls):
        return Pems()
    where = f"routes.{name}.tls"
    files = {"ca": tls.ca, "key": tls.key, "cert": tls.cert}
    pems = Pems(**{key: file.read_pem(f"{where}.{key}") for key, file in files.items() if file})
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if tls.ca:
        try:
            context.load_verify_locations(tls.ca)
        except ssl.SSLError:
            raise ConfigError(f"{where}.ca: {tls.ca} holds no valid certificate") from None
    if tls.cert:
        try:
            # Without a password to try, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(tls.cert, tls.key, password="")
        except ssl.SSLError:
            raise ConfigError(f"{where}: `key` must be the private key of `cert`, with no password") from None
    return pems
