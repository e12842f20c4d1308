"""Sends a request to the exporter's API, and reads the typed answer."""

from typing import TYPE_CHECKING, TypeVar, cast

import msgspec

from podlight.config.base import Endpoint
from podlight.config.exporter import Exporter
from podlight.explain.fields import decode_attempts
from podlight.model.errors import PodlightError
from podlight.model.query import AttemptList
from podlight.net.client import Client

if TYPE_CHECKING:
    from podlight.tracker.requests import ApiRequest

T = TypeVar("T")


class RequestRefused(PodlightError):
    """The exporter answered with an error. `description` is its own text."""

    def __init__(self, url: str, status: int, description: str) -> None:
        super().__init__(f"{url} answered {status}: {description}")
        self.status = status
        self.description = description


class _ErrorBody(msgspec.Struct):
    description: str


class ApiClient:
    """Asks one exporter, over connections that it keeps. Threads may share it."""

    def __init__(self, exporter: Exporter, timeout_seconds: float = 120) -> None:
        endpoint = Endpoint(
            url=exporter.url,
            token=exporter.token,
            token_file=exporter.token_file,
            ca_file=exporter.ca_file,
            timeout_seconds=timeout_seconds,
        )
        self._client = Client(endpoint)

    def fetch(self, request: "ApiRequest", kind: type[T]) -> T:
        """A request with a list goes as a JSON body. Others use GET, which every exporter takes."""
        client, parts = self._client, msgspec.structs.asdict(request)
        if any(isinstance(value, tuple | list) for value in parts.values()):
            body, headers = msgspec.json.encode(request), {"Content-Type": "application/json"}
            reply = client.request("POST", request.PATH, body=body, headers=headers)
        else:
            given = {name: str(value) for name, value in parts.items() if value is not None}
            reply = client.request("GET", request.PATH, query=given)
        if reply.status == 401:
            raise PodlightError(f"{client.url} needs a valid token: set PODLIGHT_EXPORTER__TOKEN")
        try:
            if reply.status == 200 and kind is AttemptList:
                return cast(T, decode_attempts(reply.data))
            if reply.status == 200:
                return msgspec.json.decode(reply.data, type=kind)
            why = msgspec.json.decode(reply.data, type=_ErrorBody).description
        except (msgspec.DecodeError, UnicodeError):
            why = "is it a Podlight exporter, of this version?"
        raise RequestRefused(client.url, reply.status, why)
