"""A route's TLS files."""

from typing import NamedTuple

from bridge.config.model import Route
from bridge.config.tls import check_client_files


class Pems(NamedTuple):
    ca: bytes | None = None
    key: bytes | None = None
    cert: bytes | None = None


def read_pems(name: str, route: Route) -> Pems:
    if not (tls := route.tls):
        return Pems()
    where = f"routes.{name}.tls"
    files = {"ca": tls.ca, "key": tls.key, "cert": tls.cert}
    check_client_files(where, tls)
    return Pems(**{key: file.read_pem(f"{where}.{key}") for key, file in files.items() if file})
