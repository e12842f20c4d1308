"""Decides whether a container's lines are shipped, and as whose."""

import re
from typing import NamedTuple, get_args

import msgspec

from podlight.agent.files.discovery import LogId
from podlight.agent.lines.assembly import Console
from podlight.config.settings import Settings
from podlight.kube.pod import ContainerStatus, Metadata, Pod
from podlight.kube.pod_facts import find_main_container
from podlight.kube.roles import (
    OPERATOR_LABEL,
    WORKER_ANNOTATION,
    Role,
    covers_namespace,
    find_parent,
    find_role,
    matches_any,
)
from podlight.model.attempt import RELAYED_ANNOTATION, AttemptId
from podlight.model.origin import Component, Origin

_SCHEDULERS = ("scheduler", "airflow-scheduler")
_WORKERS = ("base", "worker", "airflow-worker")
_AIRFLOW_3_IMAGE = re.compile(r"(?:^|/)apache/airflow:(?:slim-)?3\.")
_WITHOUT_TASK_SECRETS = re.compile(
    r"git-sync(-init)?|dags-git-(sync|clone)|airflow-xcom-sidecar|istio-(proxy|init|validation)"
    r"|linkerd-(proxy|init|network-validator)|kuma-(sidecar|init)|consul-dataplane"
)
"""The sidecars and init containers of a task's pod that are shipped, though nothing masks them."""


class ShippingPolicy(NamedTuple):
    """This says whose a log's lines are, and whether they may be stored."""

    origin: Origin
    console: Console
    withheld: str = ""
    """Why its lines are never shipped, if so."""
    needs_plugin: bool = False
    """It can bypass Airflow's masker, so it ships only once the plugin has announced itself."""
    java: bool = False
    """It is the console of a Spark pod, whose Java stack traces are joined."""


class Announcement(NamedTuple):
    """This is what the plugin's first record in a pod says of that pod."""

    container: str
    attempt: AttemptId | None
    component: Component

    @classmethod
    def of(cls, container: str, attempt: AttemptId | None, name: str) -> "Announcement":
        known: dict[str, Component] = {one: one for one in get_args(Component) if one != "exporter"}
        return cls(container, attempt, "task" if attempt else known.get(name, "worker"))


def may_collect(settings: Settings, pod: Pod) -> bool:
    """Say whether a pod is in an install, and not excluded."""
    install = settings.find_install(pod.metadata.namespace)
    return bool(install) and not matches_any(settings.agent.exclude, pod.metadata)


def find_measured_role(settings: Settings, pod: Pod) -> Role | None:
    """Return the role of a pod whose usage is reported. A parent may be on another node."""
    if find_parent(pod.metadata) and may_collect(settings, pod):
        return Role("operator", "task")
    return find_collected_role(settings, pod)


def find_collected_role(settings: Settings, pod: Pod) -> Role | None:
    """Return what a pod is to Airflow, or None if its logs are not collected."""
    if not may_collect(settings, pod):
        return None
    included = matches_any(settings.agent.include, pod.metadata)
    return find_role(pod.metadata) or (Role("component", "other") if included else None)


def choose_for_pod(settings: Settings, node: str, log: LogId, pod: Pod) -> ShippingPolicy | None:
    """Return the policy of a log whose pod the API has described, or None if it isn't collected."""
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

    masked_only = not settings.ships_unmasked(origin.install, log.container)
    main = find_main_container(pod)
    is_main = log.container == main.name
    if role.kind == "operator" and log.container in notes.get(RELAYED_ANNOTATION, "").split(","):
        return ShippingPolicy(origin, "plain", "relayed")
    if role.kind == "operator" and OPERATOR_LABEL not in labels:
        # No operator could copy these lines, so the task's own log is complete without them.
        included = matches_any(settings.agent.include, pod.metadata)
        policy = (
            ShippingPolicy(origin, "plain") if included else _choose_for_sidecar(settings, origin)
        )
        return policy._replace(java="spark-role" in labels and not policy.withheld)
    if role.kind != "component" and not is_main:
        return _choose_for_sidecar(settings, origin)
    if role.kind == "operator":
        return ShippingPolicy(origin, "plain", "unmasked" * masked_only)
    major = labels.get("airflow_version", "").partition(".")[0]
    masks_itself = major.isdecimal() and len(major) < 4 and int(major) >= 3
    if role.kind == "executor":
        console: Console = "dedicated" if role.attempt else "shared"
        return ShippingPolicy(origin, console, needs_plugin=masked_only and not masks_itself)
    scheduler = role.component == "scheduler" and (is_main or log.container in _SCHEDULERS)
    worker = role.component == "worker" and (is_main or log.container in _WORKERS)
    if WORKER_ANNOTATION in notes and is_main:
        return ShippingPolicy(origin, "shared", needs_plugin=masked_only)
    # A worker seldom has that label, and only the project's own tags are known to be versions.
    may_be_2 = worker and not masks_itself and not _AIRFLOW_3_IMAGE.search(main.image)
    return ShippingPolicy(origin, "shared", needs_plugin=masked_only and (scheduler or may_be_2))


def choose_for_announcement(
    settings: Settings, node: str, log: LogId, said: Announcement
) -> ShippingPolicy:
    """Return the policy of a log whose pod is known only by what the plugin printed in it."""
    origin = _origin(settings, node, log, said.component, said.attempt)
    if not said.attempt:
        return _choose_by_container_name(settings, origin)
    if log.container == said.container:
        return ShippingPolicy(origin, "dedicated")
    return _choose_for_sidecar(settings, origin)


def choose_for_path(settings: Settings, node: str, log: LogId) -> ShippingPolicy | None:
    """Return the policy of a log of which only the path is known, if `include` names that."""
    if not matches_any(settings.agent.include, Metadata(namespace=log.namespace)):
        return None
    return _choose_by_container_name(settings, _origin(settings, node, log, "other", None))


def apply_settings(settings: Settings, saved: ShippingPolicy) -> ShippingPolicy:
    """Return a policy from a checkpoint as today's settings have it, until the API answers."""
    install = settings.name_install(saved.origin.namespace)
    origin = msgspec.structs.replace(saved.origin, cluster=settings.cluster, install=install)
    if saved.console == "plain" and saved.withheld in ("", "sidecar"):
        return _choose_for_sidecar(settings, origin)
    return saved._replace(origin=origin)


def _choose_for_sidecar(settings: Settings, origin: Origin) -> ShippingPolicy:
    name = origin.container
    shipped = _WITHOUT_TASK_SECRETS.fullmatch(name) or settings.ships_unmasked(origin.install, name)
    return ShippingPolicy(origin, "plain", "" if shipped else "sidecar")


def _choose_by_container_name(settings: Settings, origin: Origin) -> ShippingPolicy:
    may_run_tasks = origin.container in (*_WORKERS, *_SCHEDULERS)
    masked_only = not settings.ships_unmasked(origin.install, origin.container)
    return ShippingPolicy(origin, "shared", needs_plugin=masked_only and may_run_tasks)


def collects_namespace(settings: Settings, namespace: str) -> bool:
    """Say whether a namespace's logs are read. Without a store for them, they are left alone."""
    install = settings.find_install(namespace)
    if not install or not settings.resolve_install(install).stores():
        return False
    return not matches_any(settings.agent.exclude, Metadata(namespace=namespace))


def may_be_excluded(settings: Settings, namespace: str) -> bool:
    """Say whether it takes a pod's labels and annotations to tell that it is collected."""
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
    install = settings.name_install(log.namespace)
    return Origin(settings.cluster, install, log.namespace, node, component, *log[1:], attempt)
