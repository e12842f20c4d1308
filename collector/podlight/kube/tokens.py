"""Asks Kubernetes whose a service-account token is."""

import msgspec

from podlight.config.base import Endpoint
from podlight.kube.api import find_api
from podlight.model.errors import PodlightError
from podlight.net.client import Client

_PREFIX = "system:serviceaccount:"


class _User(msgspec.Struct, frozen=True):
    username: str = ""


class _Status(msgspec.Struct, frozen=True):
    authenticated: bool = False
    audiences: tuple[str, ...] = ()
    user: _User = _User()


class _Review(msgspec.Struct):
    status: _Status = _Status()


class TokenReviewer:
    def __init__(self, api: bool | Endpoint, audience: str) -> None:
        self._client = Client(find_api(api))
        self._audience = audience

    def find_account(self, token: str) -> str | None:
        """As `namespace/name`. None for a token that is bad, or meant for another audience."""
        review = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token, "audiences": [self._audience]},
        }
        reply = self._client.request(
            "POST",
            "/apis/authentication.k8s.io/v1/tokenreviews",
            body=msgspec.json.encode(review),
            headers={"Content-Type": "application/json"},
            timeout=10,
        )
        if reply.status not in (200, 201):
            raise PodlightError(
                f"cannot review an agent's token: Kubernetes answered {reply.status}"
            )
        status = msgspec.json.decode(reply.data, type=_Review).status
        name = status.user.username
        if status.authenticated and self._audience in status.audiences and name.startswith(_PREFIX):
            return name.removeprefix(_PREFIX).replace(":", "/")
        return None
