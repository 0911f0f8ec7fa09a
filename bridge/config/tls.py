"""Loads TLS files at start-up. Left to the libraries, a bad one would only look like a peer that is down."""

import ssl

from bridge.config.fields import File
from bridge.config.model import ClientTLS
from bridge.errors import ConfigError


def load_identity(context: ssl.SSLContext, where: str, cert: File | None, key: File | None) -> None:
    """`where` is the table that names the files."""
    if cert and key:
        cert.read_pem(f"{where}.cert")
        key.read_pem(f"{where}.key")
        try:
            # Without a password to try, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(cert, key, password="")
        except ssl.SSLError:
            raise ConfigError(f"{where}: `key` must be the private key of `cert`, with no password") from None


def load_authority(context: ssl.SSLContext, key: str, ca: File | None) -> None:
    if ca:
        ca.read_pem(key)
        try:
            context.load_verify_locations(ca)
        except ssl.SSLError:
            raise ConfigError(f"{key}: {ca} holds no valid certificate") from None


def check_client_files(where: str, tls: ClientTLS) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    load_authority(context, f"{where}.ca", tls.ca)
    load_identity(context, where, tls.cert, tls.key)
