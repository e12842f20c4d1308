"""Turns a pod into the fact that describes it."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import Literal

from podlight.kube.pod import (
    Condition,
    Container,
    ContainerStatus,
    Pod,
    PodSpec,
    Quantities,
    RuntimeState,
)
from podlight.kube.roles import (
    INHERITED_ANNOTATION,
    WORKER_ANNOTATION,
    Role,
    find_launch_role,
    find_parent,
    find_role,
)
from podlight.model.attempt import LAUNCH_ANNOTATION, TI_ID_ANNOTATION
from podlight.model.facts.pod import ContainerState, Exit, PodRef, PodState, Resources, StatusReason

MESSAGE_LENGTH = 500
MAX_CONTAINERS = 64
_KEPT_LABELS = ("airflow_version", "remediate")
_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_LARGEST_QUANTITY = 2.0**62
# The containers of the official chart and, with the prefix, of the community's.
_AIRFLOW_CONTAINER = re.compile(
    "(airflow-)?(worker|scheduler|triggerer|dag-processor|api-server|webserver)|airflow-web"
)
_INJECTED_CONTAINER = re.compile(
    "istio-proxy|linkerd-(proxy|debug)|kuma-sidecar|consul-dataplane|envoy(-sidecar)?|daprd"
    "|vault-agent|cloud-?sql-proxy|gke-gcsfuse-sidecar|otc-container|(dags-)?git-sync"
    "|airflow-xcom-sidecar|.*-log-groomer"
)
_WHOLE_GPU = re.compile(
    r"[^/]+/v?gpu(\.shared|-count|-number)?|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi"
)
_MIG_SLICES = re.compile(r"nvidia\.com/mig-([1-7])[cg]\..*")
_SLICES_PER_GPU = 7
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
    """Return the state of *pod*, with nothing in it that a task could have written."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    parent = find_parent(metadata)
    role = Role("operator", "task") if parent else find_role(metadata)
    conditions = {condition.type: condition for condition in status.conditions}
    placement = conditions.get("PodScheduled")
    disruption = conditions.get("DisruptionTarget")
    placed = _explain(placement) if placement and placement.status == "True" else None
    created_at = _seconds(metadata.creation_timestamp)
    deadline = _seconds(metadata.deletion_timestamp)
    main = find_main_container(pod)
    statuses = {
        one.name: one for one in (*status.init_container_statuses, *status.container_statuses)
    }
    kinds: list[tuple[Container, Literal["main", "init", "sidecar"]]] = []
    kinds += [(one, "sidecar" if one.restart_policy else "init") for one in spec.init_containers]
    kinds += [(one, "main" if one is main else "sidecar") for one in spec.containers]
    if len(kinds) > MAX_CONTAINERS:
        kinds.sort(key=lambda pair: (pair[0] is not main, not _failed(statuses.get(pair[0].name))))
        del kinds[MAX_CONTAINERS:]
    return PodState(
        phase=status.phase,
        deleted=deleted,
        revision=metadata.revision,
        role=role.kind if role else "component",
        component=role.component if role else "other",
        labels={key: _cut(metadata.labels[key]) for key in _KEPT_LABELS if key in metadata.labels},
        ti_id=_read_id(pod, TI_ID_ANNOTATION),
        launch_id=_read_id(pod, LAUNCH_ANNOTATION),
        launch_role=find_launch_role(metadata) if role and role.kind == "operator" else "",
        inherits=bool(parent) or INHERITED_ANNOTATION in metadata.annotations,
        ip="" if spec.host_network else status.pod_ip,
        created_at=created_at,
        scheduled_at=placed.at if placed else None,
        deleting_at=deadline and deadline - (metadata.deletion_grace_period_seconds or 0),
        unschedulable=_explain(placement) if placement and placement.status == "False" else None,
        disruption=_explain(disruption) if disruption and disruption.status == "True" else None,
        failure=StatusReason(_cut(status.reason), _cut(status.message)) if status.reason else None,
        containers=tuple(_describe(one, kind, statuses.get(one.name)) for one, kind in kinds),
        requests=_resources(main.resources.requests),
        limits=_resources(main.resources.limits or spec.resources.limits),
        reserved=_reserved(spec),
    )


def find_main_container(pod: Pod) -> Container:
    """Return the container that runs the task or the Airflow component.

    A mesh puts its proxy first, so the order only decides where the names do not.
    """

    worker = pod.metadata.annotations.get(WORKER_ANNOTATION)

    def rank(container: Container) -> tuple[bool, ...]:
        name = container.name
        injected = bool(_INJECTED_CONTAINER.fullmatch(name))
        return name != worker, name != "base", not _AIRFLOW_CONTAINER.fullmatch(name), injected

    return min(pod.spec.containers or (Container("base"),), key=rank)


def name_containers(pod: Pod) -> dict[str, str]:
    """Return the names of a pod's containers by the runtime's ids, which their cgroups carry."""
    names = {}
    for one in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        for run in (one, one.last_state.terminated):
            if run and run.container_id:
                names[run.container_id.rpartition("/")[2]] = one.name
    return names


def _read_id(pod: Pod, annotation: str) -> str:
    value = pod.metadata.annotations.get(annotation, "")
    return value if _ID.fullmatch(value) else ""


def _failed(status: ContainerStatus | None) -> bool:
    end = status and (status.state.terminated or status.last_state.terminated)
    return bool(end and end.exit_code)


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
        image_digest=status.image_id.rpartition(":")[2][:12] if kind == "main" else "",
    )


def _exit(state: RuntimeState) -> Exit | None:
    if not (end := state.terminated):
        return None
    detail = _problem(end.message) if end.reason in ("StartError", "ContainerCannotRun") else ""
    return Exit(end.exit_code, end.reason, _seconds(end.finished_at), detail)


def _problem(message: str) -> str:
    found = _START_PROBLEM.search(message)
    return found.group() if found else ""


def _explain(condition: Condition) -> StatusReason:
    return StatusReason(
        _cut(condition.reason), _cut(condition.message), _seconds(condition.last_transition_time)
    )


def _cut(message: str) -> str:
    return message.strip()[:MESSAGE_LENGTH].replace("\0", "")


def _seconds(time: datetime | None) -> float | None:
    """Return None also for 1970, which the kubelet gives as the start of what never started."""
    return time.timestamp() if time and time.year > 1970 else None


def _reserved(spec: PodSpec) -> Resources:
    """Count as the scheduler does: an init container runs alone but for earlier sidecars."""
    if len(spec.containers) == 1 and not (spec.init_containers or spec.overhead):
        return _resources(spec.containers[0].resources.requests | spec.resources.requests)
    lasting = [*spec.containers, *(one for one in spec.init_containers if one.restart_policy)]
    amounts = _add(one.resources.requests for one in lasting)
    sidecars: dict[str, float] = {}
    for container in spec.init_containers:
        for name, quantity in container.resources.requests.items():
            amount = sidecars.get(name, 0) + parse_quantity(quantity)
            amounts[name] = max(amounts.get(name, 0), amount)
            if container.restart_policy:
                sidecars[name] = amount
    return _resources(_add([{**amounts, **spec.resources.requests}, spec.overhead]))


def _add(lists: Iterable[Quantities]) -> dict[str, float]:
    total: dict[str, float] = {}
    for quantities in lists:
        for name, quantity in quantities.items():
            total[name] = total.get(name, 0) + parse_quantity(quantity)
    return total


def _resources(quantities: "Quantities | dict[str, float]") -> Resources:
    gpus = sum(
        _count_gpus(name) * parse_quantity(amount)
        for name, amount in quantities.items()
        if "/" in name
    )
    return _read_resources(quantities.get("cpu", 0), quantities.get("memory", 0), gpus)


@lru_cache(maxsize=1024)
def _read_resources(cpu: str | float, memory: str | float, gpus: float) -> Resources:
    return Resources(
        round(parse_quantity(cpu), 6) or None,
        round(parse_quantity(memory)) or None,
        round(float(gpus), 6) or None,
    )


def _count_gpus(resource: str) -> float:
    """Return how many GPUs one unit of an extended resource is. GPU memory and cores are none."""
    if slices := _MIG_SLICES.fullmatch(resource):
        return int(slices[1]) / _SLICES_PER_GPU
    return 1 if _WHOLE_GPU.fullmatch(resource) else 0


def parse_quantity(quantity: str | float) -> float:
    """Return the number that `250m`, `512Mi` or `1e3` stands for, or 0 for anything else."""
    if isinstance(quantity, str):
        found = _QUANTITY.fullmatch(quantity) if len(quantity) < 64 else None
        quantity = float(found[1]) * _FACTORS[found[2] or " "] if found else 0
    return min(max(quantity, 0), _LARGEST_QUANTITY)
