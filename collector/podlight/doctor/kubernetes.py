"""Checks what Kubernetes lets this account do, and that Airflow's pods there are collected."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, abbreviate_names, failed, passed, run_check, warned
from podlight.kube.api import find_api
from podlight.kube.pod import Pod
from podlight.kube.roles import find_role, matches_any
from podlight.kube.tokens import TokenReviewer
from podlight.model.errors import PodlightError
from podlight.model.units import format_count
from podlight.net.client import Client

_CHECK = "kubernetes"
_REACH = "Let this pod reach the API, with its service account's token mounted."
_UNCOLLECTED = {
    "only_installs leaves their install out": "Add it to only_installs, unless that is meant.",
    "agent.exclude matches them": "Narrow that rule, unless it is meant.",
    "their install has no store": "Set a store at the top level, or for that install.",
    "they run an Airflow image, but have none of Airflow's labels": (
        "Label them `tier: airflow` and `component: scheduler` (or worker, and so on), or add "
        "an agent.include rule."
    ),
}
_NOT_LISTED, _EXCLUDED, _NO_STORE, _NO_LABELS = _UNCOLLECTED


class _ListReply(msgspec.Struct):
    """Holds one page of a list from the API."""

    metadata: dict[str, object]
    items: list[msgspec.Raw] | None = None


class _RbacDenied(PodlightError):
    """The API answered 403."""


def check_watch(api: bool | Endpoint, resource: str, node: str = "") -> Finding:
    """List one of *resource* and begin a watch. With *node*, as the agent of that node does."""
    selectors = _select_node(node)
    try:
        client = Client(find_api(api))
        page = _list(client, resource, {**selectors, "limit": "1"})
        position = {"resourceVersion": str(page.metadata.get("resourceVersion", ""))}
        _get(client, resource, "watch", {**selectors, **position, "watch": "1"})
    except _RbacDenied as error:
        remedy = f"Bind this service account to a ClusterRole with list and watch on {resource}."
        return failed(_CHECK, str(error), remedy)
    except PodlightError as error:
        return failed(_CHECK, str(error), _REACH)
    if node and not page.items:
        remedy = "Set agent.node to the name that `kubectl get nodes` shows."
        return failed(_CHECK, f"Kubernetes knows no pod on a node named {node}", remedy)
    return passed(_CHECK, f"may list and watch {resource}{f' on {node}' if node else ''}")


def check_reviews(api: bool | Endpoint, audience: str, account: str) -> Finding:
    """Create the two kinds of review by which the exporter knows agents and scrapers."""

    def review() -> str:
        reviewer = TokenReviewer(api, audience)
        reviewer.find_account("podlight-doctor")
        reviewer.may_list_pods(account, account.partition("/")[0])
        return "may review agents' tokens and scrapers' access"

    remedy = "Let this service account create tokenreviews and subjectaccessreviews."
    return run_check(_CHECK, review, remedy)


def list_pods(api: bool | Endpoint, node: str = "") -> list[Pod]:
    """The pods that are, or look like, Airflow's: in the cluster, or on *node*."""
    client, pods = Client(find_api(api)), []
    query = {**_select_node(node), "limit": "500"}
    while True:
        page = _list(client, "pods", query)
        for item in page.items or ():
            with suppress(msgspec.ValidationError):
                pod = msgspec.json.decode(item, type=Pod)
                if find_role(pod.metadata) or _looks_like_airflow(pod):
                    pods.append(pod)
        if not (position := page.metadata.get("continue")):
            return pods
        query["continue"] = str(position)


def _looks_like_airflow(pod: Pod) -> bool:
    """The charts label their other pods, such as StatsD's and PgBouncer's, `airflow` too."""
    labels = pod.metadata.labels
    names = (re.split("[:@]", one.image.rpartition("/")[2])[0] for one in pod.spec.containers)
    return "airflow" in names and not ("airflow" in labels.values() and "component" in labels)


def check_collection(settings: Settings, pods: Iterable[Pod]) -> Iterator[Finding]:
    """Name those of `list_pods` whose logs are not shipped, by the reason."""
    by_reason: dict[str, list[str]] = {}
    for pod in pods:
        name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        by_reason.setdefault(_find_reason(settings, pod), []).append(name)
    collected = by_reason.pop("", [])
    if not by_reason:
        yield passed("pods", f"{format_count(len(collected), 'Airflow pod')}, and none is left out")
    for reason, names in by_reason.items():
        namespaces = ", ".join(sorted({name.partition("/")[0] for name in names}))
        detail = f"pods in {namespaces} are not collected, as {reason}: {abbreviate_names(names)}"
        yield warned("pods", detail, _UNCOLLECTED[reason])


def _find_reason(settings: Settings, pod: Pod) -> str:
    """Why the pod is not collected, or nothing if it is."""
    if not (install := settings.find_install(pod.metadata.namespace)):
        return _NOT_LISTED
    if matches_any(settings.agent.exclude, pod.metadata):
        return _EXCLUDED
    if not (find_role(pod.metadata) or matches_any(settings.agent.include, pod.metadata)):
        return _NO_LABELS
    return "" if settings.resolve_install(install).stores() else _NO_STORE


def _select_node(node: str) -> dict[str, str]:
    return {"fieldSelector": f"spec.nodeName={node}"} if node else {}


def _list(client: Client, resource: str, query: Mapping[str, str]) -> _ListReply:
    try:
        return msgspec.json.decode(_get(client, resource, "list", query), type=_ListReply)
    except (msgspec.DecodeError, UnicodeError):
        raise PodlightError(f"{client.url} answered, but not as Kubernetes does") from None


def _get(client: Client, resource: str, verb: str, query: Mapping[str, str]) -> bytes:
    watching = verb == "watch"
    reply = client.request("GET", f"/api/v1/{resource}", query=query, timeout=15, stream=watching)
    if watching:
        reply.close()
    if reply.status == 403:
        raise _RbacDenied(f"may not {verb} {resource}")
    if reply.status != 200:
        raise PodlightError(f"{client.url} answered {reply.status} {reply.reason}")
    return b"" if watching else reply.data
