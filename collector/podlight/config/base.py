"""This module holds the building blocks of the settings."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from podlight.model.errors import PodlightError

Positive = Annotated[int, msgspec.Meta(gt=0)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1_000_000)]
"""Bounded, since a socket or a lock raises when told to wait for much longer."""


class Section(msgspec.Struct, frozen=True, kw_only=True):
    """This is a part of the settings. The string under each key is its entry in the reference."""

    def __repr__(self) -> str:
        # Any section may hold a secret, and a repr ends up in tracebacks and logs.
        return f"{type(self).__name__}(...)"


class Endpoint(Section, frozen=True, kw_only=True):
    """An HTTP server, and how to reach it."""

    url: str
    """The base URL."""
    token: str = ""
    """A token. Set it from the environment, or use `token_file`."""
    token_file: str = ""
    """A file that holds the token. It is read for each request, so the token can rotate."""
    username: str = ""
    """The user, for Basic authentication."""
    password: str = ""
    """The password. Set it from the environment, or use `password_file`."""
    password_file: str = ""
    """A file that holds the password."""
    ca_file: str = ""
    """A PEM bundle to trust instead of the system's."""
    tls_server_name: str = ""
    """The name that the server's certificate must hold, if not the URL's host."""
    insecure_skip_verify: bool = False
    """Accept any certificate. Whoever is on the path can then read the lines and the token."""
    cert_file: str = ""
    """A client certificate, in PEM."""
    key_file: str = ""
    """Its key, unless `cert_file` holds that too."""
    proxy: str = ""
    """A proxy's URL. Without it, `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` apply."""
    timeout_seconds: Seconds = 30
    """How long a request may take, to the end of its reply."""

    def __post_init__(self) -> None:
        check_url("url", self.url)
        if self.proxy:
            check_url("proxy", self.proxy)


def check_url(key: str, url: str) -> None:
    """Refuse what is not an HTTP URL, without repeating it: it may hold a password."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or any(character.isspace() for character in url):
        raise ValueError(f"{key} must look like http://host:port or https://host:port")


def parse_address(address: str) -> tuple[str, int]:
    """Split `host:port`, where an IPv6 host stands in brackets and no host means every address."""
    host, _, port = address.rpartition(":")
    if ":" not in address or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{address!r} must look like 127.0.0.1:9464")
    return host.strip("[]") or "0.0.0.0", int(port)


def read_secret(value: str, file: str) -> str:
    """Return a secret given directly or, failing that, in a file. Empty if neither is set."""
    if value or not file:
        return value.strip()
    try:
        return Path(file).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise PodlightError(f"cannot read the secret in {file}: {error.strerror}") from None
    except UnicodeError:
        raise PodlightError(f"cannot read the secret in {file}: it is not UTF-8") from None
