"""Calls Grafana's API through `grafana-client`, and makes one line of every failure."""

import json
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
from grafana_client import GrafanaApi
from grafana_client.client import GrafanaException

from podlight.config.base import check_url
from podlight.model.errors import PodlightError

T = TypeVar("T")
_TIMEOUT_SECONDS = 30
_ADVICE = {
    401: "set GRAFANA_TOKEN or --token-file to a service account's token",
    403: "the service account needs the Editor role",
}


class GrafanaNotFound(PodlightError):
    """Grafana has no such object."""


class GrafanaClient:
    """Holds one Grafana's address and credentials."""

    def __init__(self, url: str, token: str = "", ca_file: str = "") -> None:
        """Without a *token*, a user and a password in *url* are used."""
        try:
            check_url("--url", url)
        except ValueError as error:
            raise PodlightError(str(error)) from None
        if not (token.isascii() and token.isprintable()):
            raise PodlightError("Grafana's token must be one line of ASCII")
        parts = urlsplit(url)
        host, path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        self.url = f"{parts.scheme}://{host}{path}"
        self.api = GrafanaApi(
            token or login,
            protocol=parts.scheme,
            host=host + path,
            verify=ca_file or True,
            timeout=_TIMEOUT_SECONDS,
        )

    def call(self, kind: type[T], method: Callable[..., Any], *arguments: object) -> T:
        """Call a method of `api`, whose reply must be a *kind*."""
        try:
            return msgspec.convert(method(*arguments), kind)
        except GrafanaException as error:
            raise self._explain(error.status_code, error.response) from None
        except (msgspec.ValidationError, json.JSONDecodeError):
            raise PodlightError(f"{self.url} does not answer as Grafana does") from None
        except OSError as error:
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            raise PodlightError(f"cannot reach Grafana at {self.url}: {cause}") from None

    def find(self, kind: type[T], method: Callable[..., Any], *arguments: object) -> T | None:
        try:
            return self.call(kind, method, *arguments)
        except GrafanaNotFound:
            return None

    def _explain(self, status: int, reply: object) -> PodlightError:
        if not status:
            return PodlightError(f"Grafana at {self.url} did not answer in {_TIMEOUT_SECONDS} s")
        message = str(reply.get("message", "")) if isinstance(reply, dict) else ""
        text = f"Grafana at {self.url} answered {status}" + (
            f" {message[:200]!r}" if message else ""
        )
        if status == 404:
            return GrafanaNotFound(text)
        return PodlightError(f"{text}: {_ADVICE[status]}" if status in _ADVICE else text)
