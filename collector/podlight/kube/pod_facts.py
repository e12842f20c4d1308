"""Turns a pod into the fact that describes it."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Literal

from podlight.kube.pod import Condition, Container, ContainerStatus, Pod, Quantities, Spec, State
from podlight.kube.roles import find_role
from podlight.model.facts.pod import ContainerState, Exit, PodRef, PodState, Resources, StatusReason

MESSAGE_LENGTH = 500
_KEPT_LABELS = ("airflow_version", "remediate")
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_FACTORS = {
    **{unit: 1000.0**power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)},
}
# The runtime's other messages can quote the container's command or environment.
_QUOTABLE_WAITS = re.compile(r".*Image.*|RegistryUnavailable|CreateContainerConfigError")
_START_PROBLEM = re.compile(
    "executable file not found|no such file or directory|permission denied|exec format error"
    "|read-only file system|not a directory|argument list too long|container init was OOM-killed"
)


def refer_to_pod(pod: Pod) -> PodRef:
    return PodRef(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid, pod.spec.node_name)


def describe_pod(pod: Pod, deleted: bool) -> PodState:
    """The state of *pod*, with nothing in it that a task could have written."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    role = find_role(metadata)
    conditions = {condition.type: condition for condition in status.conditions}
    placement = conditions.get("PodScheduled")
    disruption = conditions.get("DisruptionTarget")
    placed = _notice(placement) if placement and placement.status == "True" else None
    created_at = _seconds(metadata.creation_timestamp)
    deadline = _seconds(metadata.deletion_timestamp)
    main = find_main_container(spec)
    statuses = {
        one.name: one for one in (*status.init_container_statuses, *status.container_statuses)
    }
    kinds: list[tuple[Container, Literal["main", "init", "sidecar"]]] = []
    kinds += [(one, "sidecar" if one.restart_policy else "init") for one in spec.init_containers]
    kinds += [(one, "main" if one is main else "sidecar") for one in spec.containers]
    return PodState(
        phase=status.phase,
        deleted=deleted,
        revision=metadata.revision,
        role=role.kind if role else "component",
        component=role.component if role else "other",
        labels={name: metadata.labels[name] for name in _KEPT_LABELS if name in metadata.labels},
        ip="" if spec.host_network else status.pod_ip,
        created_at=created_at,
        scheduled_at=placed.at if placed else None,
        deleting_at=deadline and deadline - (metadata.deletion_grace_period_seconds or 0),
        unschedulable=_notice(placement) if placement and placement.status == "False" else None,
        disruption=_notice(disruption) if disruption and disruption.status == "True" else None,
        failure=StatusReason(status.reason, _cut(status.message)) if status.reason else None,
        containers=tuple(_describe(one, kind, statuses.get(one.name)) for one, kind in kinds),
        requests=_resources(main.resources.requests),
        limits=_resources(main.resources.limits or spec.resources.limits),
        reserved=_reserved(spec),
    )


def find_main_container(spec: Spec) -> Container:
    """The container that runs the task or the Airflow component."""
    named = [container for container in spec.containers if container.name == "base"]
    return (*named, *spec.containers, Container("base"))[0]


def _describe(
    container: Container, kind: Literal["main", "init", "sidecar"], status: ContainerStatus | None
) -> ContainerState:
    status = status or ContainerStatus(container.name)
    waiting = None
    if wait := status.state.waiting:
        quotable = _QUOTABLE_WAITS.fullmatch(wait.reason)
        waiting = StatusReason(
            wait.reason, _cut(wait.message) if quotable else _problem(wait.message)
        )
    began = status.state.running or status.state.terminated
    return ContainerState(
        name=container.name,
        kind=kind,
        memory_limit_bytes=_resources(container.resources.limits).memory_bytes,
        restarts=status.restart_count,
        waiting=waiting,
        started_at=_seconds(began.started_at) if began else None,
        exit=_exit(status.state),
        previous_exit=_exit(status.last_state),
    )


def _exit(state: State) -> Exit | None:
    if not (end := state.terminated):
        return None
    detail = _problem(end.message) if end.reason in ("StartError", "ContainerCannotRun") else ""
    return Exit(end.exit_code, end.reason, _seconds(end.finished_at), detail)


def _problem(message: str) -> str:
    found = _START_PROBLEM.search(message)
    return found.group() if found else ""


def _notice(condition: Condition) -> StatusReason:
    return StatusReason(
        condition.reason, _cut(condition.message), _seconds(condition.last_transition_time)
    )


def _cut(message: str) -> str:
    return message.strip()[:MESSAGE_LENGTH]


def _seconds(time: datetime | None) -> float | None:
    """None also for 1970, which the kubelet gives as the start of what never started."""
    return time.timestamp() if time and time.year > 1970 else None


def _reserved(spec: Spec) -> Resources:
    """As the scheduler counts: init containers run one at a time, and the others together."""
    if len(spec.containers) == 1 and not (spec.init_containers or spec.overhead):
        return _resources(spec.containers[0].resources.requests | spec.resources.requests)
    lasting = [*spec.containers, *(one for one in spec.init_containers if one.restart_policy)]
    amounts = _add(one.resources.requests for one in lasting)
    for container in spec.init_containers:
        for name, amount in _add([container.resources.requests]).items():
            amounts[name] = max(amounts.get(name, 0), amount)
    return _resources(_add([{**amounts, **spec.resources.requests}, spec.overhead]))


def _add(lists: Iterable[Quantities]) -> dict[str, float]:
    total: dict[str, float] = {}
    for quantities in lists:
        for name, quantity in quantities.items():
            total[name] = total.get(name, 0) + parse_quantity(quantity)
    return total


def _resources(quantities: "Quantities | dict[str, float]") -> Resources:
    return _read_resources(tuple(quantities.items()))


@lru_cache(maxsize=1024)
def _read_resources(items: tuple[tuple[str, str | float], ...]) -> Resources:
    quantities = dict(items)
    gpus = sum(parse_quantity(amount) for name, amount in quantities.items() if "/gpu" in name)
    return Resources(
        round(parse_quantity(quantities.get("cpu", 0)), 6) or None,
        round(parse_quantity(quantities.get("memory", 0))) or None,
        gpus or None,
    )


def parse_quantity(quantity: str | float) -> float:
    """The number that `250m`, `512Mi` or `1e3` stands for. The API has checked its form."""
    if not isinstance(quantity, str):
        return quantity
    found = _QUANTITY.fullmatch(quantity)
    return min(float(found[1]) * _FACTORS[found[2] or " "], 2.0**62) if found else 0
