"""Checks what Kubernetes lets this account do, by doing it."""

from collections.abc import Mapping

import msgspec

from podlight.config.base import Endpoint
from podlight.doctor.findings import Finding, failed, passed, try_out
from podlight.kube.api import find_api
from podlight.kube.tokens import TokenReviewer
from podlight.model.errors import PodlightError
from podlight.net.client import Client

_CHECK = "kubernetes"
_REACH = "Let this pod reach the API, with its service account's token mounted."


class _Position(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _Page(msgspec.Struct):
    metadata: _Position
    items: list[msgspec.Raw] | None = None


def check_watch(api: bool | Endpoint, resource: str, node: str = "") -> Finding:
    """List one of *resource* and begin a watch. With *node*, as the agent of that node does."""
    selectors = {"fieldSelector": f"spec.nodeName={node}"} if node else {}
    try:
        client = Client(find_api(api))
        listed = _get(client, resource, "list", {**selectors, "limit": "1"})
        page = msgspec.json.decode(listed, type=_Page)
        position = {"resourceVersion": page.metadata.resource_version}
        _get(client, resource, "watch", {**selectors, **position, "watch": "1"})
    except _Forbidden as error:
        remedy = f"Bind this service account to a ClusterRole with list and watch on {resource}."
        return failed(_CHECK, str(error), remedy)
    except PodlightError as error:
        return failed(_CHECK, str(error), _REACH)
    except (msgspec.DecodeError, UnicodeError):
        return failed(_CHECK, f"{client.url} answered, but not as Kubernetes does", _REACH)
    if node and not page.items:
        remedy = "Set agent.node to the name that `kubectl get nodes` shows."
        return failed(_CHECK, f"Kubernetes knows no pod on a node named {node}", remedy)
    return passed(_CHECK, f"may list and watch {resource}{f' on {node}' if node else ''}")


def check_token_review(api: bool | Endpoint, audience: str) -> Finding:
    def review() -> str:
        TokenReviewer(api, audience).find_account("podlight-doctor")
        return "may review agents' tokens"

    remedy = "Bind this service account to a ClusterRole with create on tokenreviews."
    return try_out(_CHECK, review, remedy)


class _Forbidden(PodlightError):
    """RBAC refused."""


def _get(client: Client, resource: str, verb: str, query: Mapping[str, str]) -> bytes:
    watching = verb == "watch"
    reply = client.request("GET", f"/api/v1/{resource}", query=query, timeout=15, stream=watching)
    if watching:
        reply.close()
    if reply.status == 403:
        raise _Forbidden(f"may not {verb} {resource}")
    if reply.status != 200:
        raise PodlightError(f"{client.url} answered {reply.status} {reply.reason}")
    return b"" if watching else reply.data
