"""Asks Kubernetes whose a service-account token is, and what an account may do."""

import msgspec

from podlight.config.base import Endpoint
from podlight.kube.api import find_api
from podlight.model.errors import PodlightError
from podlight.net.client import Client

_PREFIX = "system:serviceaccount:"


class _UserInfo(msgspec.Struct, frozen=True):
    username: str = ""


class _ReviewStatus(msgspec.Struct, frozen=True):
    authenticated: bool = False
    audiences: tuple[str, ...] = ()
    user: _UserInfo = _UserInfo()
    allowed: bool = False


class _ApiReview(msgspec.Struct):
    """The API's answer to a TokenReview or a SubjectAccessReview."""

    status: _ReviewStatus = _ReviewStatus()


class TokenReviewer:
    """Creates reviews in the API. It names a service account as `namespace/name`."""

    def __init__(self, api: bool | Endpoint, audience: str) -> None:
        self._client = Client(find_api(api))
        self._audience = audience

    def find_account(self, token: str) -> str | None:
        """Return the token's account, or None if it is bad or meant for another audience."""
        spec = {"token": token, "audiences": [self._audience]}
        status = self._create("authentication.k8s.io/v1", "TokenReview", spec)
        name = status.user.username
        if status.authenticated and self._audience in status.audiences and name.startswith(_PREFIX):
            return name.removeprefix(_PREFIX).replace(":", "/")
        return None

    def may_list_pods(self, account: str, namespace: str) -> bool:
        """Return whether *account* may list the pods of *namespace* or, with "", of all."""
        home, _, name = account.partition("/")
        groups = [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{home}",
        ]
        spec = {
            "user": f"{_PREFIX}{home}:{name}",
            "groups": groups,
            "resourceAttributes": {"namespace": namespace, "verb": "list", "resource": "pods"},
        }
        return self._create("authorization.k8s.io/v1", "SubjectAccessReview", spec).allowed

    def _create(self, group: str, kind: str, spec: object) -> _ReviewStatus:
        reply = self._client.request(
            "POST",
            f"/apis/{group}/{kind.lower()}s",
            body=msgspec.json.encode({"apiVersion": group, "kind": kind, "spec": spec}),
            headers={"Content-Type": "application/json"},
            timeout=5,
        )
        if reply.status not in (200, 201):
            raise PodlightError(f"cannot create a {kind}: Kubernetes answered {reply.status}")
        return msgspec.json.decode(reply.data, type=_ApiReview).status
