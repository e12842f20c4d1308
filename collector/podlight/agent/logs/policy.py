"""Decides whether a container's lines are shipped, and as whose."""

import re
from typing import NamedTuple, get_args

import msgspec

from podlight.agent.files.discovery import LogId
from podlight.agent.lines.assembly import Console
from podlight.config.settings import Settings
from podlight.kube.pod import ContainerStatus, Metadata, Pod
from podlight.kube.roles import Role, covers_namespace, find_role, matches_any
from podlight.model.attempt import RELAYED_ANNOTATION, AttemptId
from podlight.model.origin import Component, Origin

_SCHEDULERS = ("scheduler", "airflow-scheduler")
_AIRFLOW_3_IMAGE = re.compile(r"(?:^|/)apache/airflow:(?:slim-)?3\.")


class ShippingPolicy(msgspec.Struct, frozen=True, array_like=True):
    origin: Origin
    console: Console
    withheld: str = ""
    """Why its lines are never shipped, if so."""
    needs_plugin: bool = False
    """It can bypass Airflow's masker, so it ships only once the plugin has announced itself."""


class Announcement(NamedTuple):
    """What the plugin's first record in a pod says of that pod."""

    container: str
    attempt: AttemptId | None
    component: Component

    @classmethod
    def of(cls, container: str, attempt: AttemptId | None, name: str) -> "Announcement":
        known: dict[str, Component] = {one: one for one in get_args(Component) if one != "exporter"}
        return cls(container, attempt, "task" if attempt else known.get(name, "worker"))


def find_collected_role(settings: Settings, pod: Pod) -> Role | None:
    """None for a pod that is not collected."""
    if not settings.find_install(pod.metadata.namespace):
        return None
    if matches_any(settings.agent.exclude, pod.metadata):
        return None
    included = matches_any(settings.agent.include, pod.metadata)
    return find_role(pod.metadata) or (Role("component", "other") if included else None)


def treat_known(settings: Settings, node: str, log: LogId, pod: Pod) -> ShippingPolicy | None:
    """The treatment of a log whose pod the API has described. None if it is not collected."""
    if not (role := find_collected_role(settings, pod)):
        return None
    origin = _origin(settings, node, log, role.component, role.attempt)
    install = settings.resolve_install(origin.install)
    notes, labels = pod.metadata.annotations, pod.metadata.labels
    if install.splunk:
        status = _find_status(log, pod)
        running = status and status.restart_count == log.restart
        origin = msgspec.structs.replace(
            origin,
            splunk_index=notes.get("splunk.com/index", ""),
            splunk_sourcetype=notes.get("splunk.com/sourcetype", "")[:256],
            container_id=status.container_id.rpartition("/")[2] if status and running else "",
            image=status.image if status else "",
            pod_labels=tuple(
                (key, labels[key]) for key in install.splunk.pod_labels if key in labels
            ),
        )

    careful = not install.ship_unmasked
    main = log.container in [container.name for container in pod.spec.containers[:1]]
    if role.kind == "operator":
        relayed = log.container in notes.get(RELAYED_ANNOTATION, "").split(",")
        return ShippingPolicy(origin, "plain", "relayed" if relayed else "unmasked" * careful)
    major = labels.get("airflow_version", "").partition(".")[0]
    masks_itself = major.isdecimal() and int(major) >= 3
    if role.kind == "component":
        scheduler = role.component == "scheduler" and (main or log.container in _SCHEDULERS)
        # A worker seldom has that label, and only the project's own tags are known to be versions.
        worker = role.component == "worker" and main and not masks_itself
        doubtful = worker and not _AIRFLOW_3_IMAGE.search(pod.spec.containers[0].image)
        return ShippingPolicy(origin, "shared", needs_plugin=careful and (scheduler or doubtful))
    if not main and log.container != "base":
        return ShippingPolicy(origin, "plain")
    console: Console = "dedicated" if role.attempt else "shared"
    return ShippingPolicy(origin, console, needs_plugin=careful and not masks_itself)


def treat_announced(
    settings: Settings, node: str, log: LogId, said: Announcement
) -> ShippingPolicy:
    """The treatment of a log whose pod is known only by what the plugin printed in it."""
    origin = _origin(settings, node, log, said.component, said.attempt)
    if said.attempt:
        return ShippingPolicy(origin, "dedicated" if log.container == said.container else "plain")
    careful = not settings.resolve_install(origin.install).ship_unmasked
    return ShippingPolicy(origin, "shared", needs_plugin=careful and log.container in _SCHEDULERS)


def treat_unknown(settings: Settings, node: str, log: LogId) -> ShippingPolicy | None:
    """The treatment of a log of which only the path is known, if an `include` rule names that."""
    if not matches_any(settings.agent.include, Metadata(namespace=log.namespace)):
        return None
    origin = _origin(settings, node, log, "other", None)
    careful = not settings.resolve_install(origin.install).ship_unmasked
    # It may be one of the consoles that bypass the masker.
    return ShippingPolicy(
        origin, "shared", needs_plugin=careful and log.container in ("base", *_SCHEDULERS)
    )


def collects_namespace(settings: Settings, namespace: str) -> bool:
    return bool(settings.find_install(namespace)) and not matches_any(
        settings.agent.exclude, Metadata(namespace=namespace)
    )


def may_be_excluded(settings: Settings, namespace: str) -> bool:
    """Whether only the API, with a pod's labels and annotations, can tell that it is collected."""
    rules = settings.agent.exclude if settings.kubernetes else ()
    return any(covers_namespace(rule, namespace) for rule in rules)


def has_exited(log: LogId, pod: Pod) -> bool:
    if pod.status.phase in ("Succeeded", "Failed"):
        return True
    status = _find_status(log, pod)
    return bool(
        status and (status.restart_count, bool(status.state.terminated)) > (log.restart, False)
    )


def _find_status(log: LogId, pod: Pod) -> ContainerStatus | None:
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    return next((status for status in statuses if status.name == log.container), None)


def _origin(
    settings: Settings, node: str, log: LogId, component: Component, attempt: AttemptId | None
) -> Origin:
    # The install comes from the path alone: nothing that a pod prints or says can change it.
    install = settings.find_install(log.namespace) or log.namespace
    return Origin(settings.cluster, install, log.namespace, node, component, *log[1:], attempt)
