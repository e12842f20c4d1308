"""What an attempt used, from its pods' cgroups and its processes' own reports."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

import msgspec

from podlight.model.facts.pod import PodRef, Resources
from podlight.model.facts.usage import Usage
from podlight.model.outcome import AttemptPods, find_creation
from podlight.model.record import AttemptRecord, PodRecord

Number = TypeVar("Number", int, float)


class PodInterval(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The time for which one pod served the attempt."""

    pod: PodRef
    role: Literal["executor", "operator", "shared"]
    since: float | None
    """From when it held a node or, if shared, ran the attempt. None if it never had a node."""
    until: float | None
    started_at: float | None = None
    """When its main container started. A shared pod has none."""
    ip: str = ""
    node_labels: dict[str, str] = {}
    requests: Resources = Resources()
    limits: Resources = Resources()
    reserved: Resources = Resources()
    """The whole pod's, also when it is shared."""
    cpu_seconds: float | None = None
    """The attempt's part."""
    peak_memory_bytes: int | None = None
    startup_seconds: float = 0
    """How long the pod held its node before the task's own code ran in it."""
    count: int = 1
    """Above 1, this is the sum of so many earlier intervals that are priced alike.

    Then `pod` is empty, `until` is `since` plus all their seconds, and `peak_memory_bytes` is the
    mean of their peaks, weighted by time.
    """


class Used(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """None means that the figure is not known."""

    cpu_seconds: float | None = None
    peak_cores: float | None = None
    throttled_seconds: float | None = None
    throttled_ratio: float | None = None
    """The share of scheduler periods in which the CPU limit held it back."""
    peak_memory_bytes: int | None = None
    """Of the pod that did the work, without the page cache where that can be told apart."""
    peak_kernel_bytes: int | None = None
    """The kernel's peak for that pod, page cache included."""
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    network_received_bytes: int | None = None
    network_sent_bytes: int | None = None
    peak_connections: int | None = None
    cores: float | None = None
    """Now. This and the next two are known only while it runs in pods of its own."""
    memory_bytes: int | None = None
    connections: int | None = None


def list_stays(
    record: AttemptRecord, pods: AttemptPods, ended_at: float | None
) -> tuple[PodInterval, ...]:
    """One for each of its own pods, then one for each process on a shared worker."""
    stays = [_stay_alone(record, pod) for pod in (*pods.executors, *pods.operators)]
    for process in record.processes:
        pod, ended = pods.by_uid.get(process.pod_uid), process.ended
        if pod and pod.dedicated:
            continue
        stays.append(
            PodInterval(
                pod=pod.ref if pod else PodRef("", "", process.pod_uid),
                role="shared",
                since=process.started_at,
                until=ended.ended_at if ended else ended_at,
                ip=pod.state.ip if pod and pod.state else "",
                node_labels=pod.node_labels if pod else {},
                reserved=pod.state.reserved if pod and pod.state else Resources(),
                cpu_seconds=ended.cpu_seconds if ended else None,
                peak_memory_bytes=ended.peak_rss_bytes if ended else None,
            )
        )
    return tuple(stays)


def _stay_alone(record: AttemptRecord, pod: PodRecord) -> PodInterval:
    state, usage = pod.state, pod.usage or Usage()
    assert state, "only a pod's state makes it an attempt's own"
    ends = [p.ended for p in record.processes if p.ended and p.pod_uid == pod.ref.uid]
    since = (state.scheduled_at or find_creation(pod)) if pod.ref.node else None
    until = pod.ended_at
    cpu = _most((usage.cpu_seconds, _sum(end.cpu_seconds for end in ends)))
    if since is not None and len(pod.attempts) > 1:
        # The pod passed from try to try, and each takes its share by time.
        whole = (until or max(pod.usage_at, pod.attempts[-1][0])) - since
        turn = next((at for at, (_, one) in enumerate(pod.attempts) if one == record.attempt), 0)
        last = since + whole
        bounds = [since, *(min(max(at, since), last) for at, _ in pod.attempts[1:]), last]
        since, part = bounds[turn], bounds[turn + 1] - bounds[turn]
        until = until if turn == len(pod.attempts) - 1 else since + part
        cpu = cpu * part / whole if cpu and whole > 0 else cpu

    peak = _most((usage.peak_anon_bytes, *(end.peak_rss_bytes for end in ends)))
    return PodInterval(
        pod=pod.ref,
        role="operator" if state.role == "operator" else "executor",
        since=since,
        until=until if since is None or until is None else max(since, until),
        started_at=state.main.started_at if state.main else None,
        ip=state.ip,
        node_labels=pod.node_labels,
        requests=state.requests,
        limits=state.limits,
        reserved=state.reserved,
        cpu_seconds=cpu,
        peak_memory_bytes=peak or usage.peak_kernel_bytes,
    )


def find_principal(stays: Sequence[PodInterval], blamed_uid: str) -> PodInterval | None:
    """The stay in which the work was done, or went wrong. Its size is the attempt's."""
    return max(
        reversed(stays),
        key=lambda stay: (
            stay.pod.uid == blamed_uid,
            stay.role == "operator",
            stay.peak_memory_bytes or 0,
        ),
        default=None,
    )


def add_usage(
    record: AttemptRecord,
    stays: Sequence[PodInterval],
    principal: PodInterval | None,
    pods: AttemptPods,
    oom: bool,
) -> Used:
    """With *oom*, the kernel's peak counts: it had given up the page cache before it killed."""
    if not principal:
        return Used(peak_connections=record.peak_connections)
    own = [pod for pod in (*pods.executors, *pods.operators) if pod.usage]
    usages = [pod.usage for pod in own if pod.usage]
    cpu = _sum(stay.cpu_seconds for stay in stays)
    if not usages:
        return Used(
            cpu_seconds=cpu,
            peak_memory_bytes=principal.peak_memory_bytes,
            peak_connections=record.peak_connections,
        )
    live = [pod.usage for pod in own if pod.usage and not pod.usage.final and not pod.over_at]
    main = next((pod.usage for pod in own if pod.ref.uid == principal.pod.uid), None) or Usage()
    peak = principal.peak_memory_bytes
    return Used(
        cpu_seconds=cpu,
        peak_cores=_most(usage.peak_cores for usage in usages),
        throttled_seconds=_sum(usage.throttled_seconds for usage in usages),
        throttled_ratio=(main.throttled_periods or 0) / main.periods if main.periods else None,
        peak_memory_bytes=_most((peak, main.peak_kernel_bytes)) if oom else peak,
        peak_kernel_bytes=main.peak_kernel_bytes,
        disk_read_bytes=_sum(usage.disk_read_bytes for usage in usages),
        disk_written_bytes=_sum(usage.disk_written_bytes for usage in usages),
        network_received_bytes=_sum(usage.network_received_bytes for usage in usages),
        network_sent_bytes=_sum(usage.network_sent_bytes for usage in usages),
        peak_connections=_most(
            (record.peak_connections, *(one.peak_connections for one in usages))
        ),
        cores=_sum(usage.cores for usage in live),
        memory_bytes=_sum(usage.memory_bytes for usage in live),
        connections=_sum(usage.connections for usage in live),
    )


def _sum(figures: Iterable[Number | None]) -> Number | None:
    total = None
    for figure in figures:
        if figure is not None:
            total = figure if total is None else total + figure
    return total


def _most(figures: Iterable[Number | None]) -> Number | None:
    most = None
    for figure in figures:
        if figure is not None and (most is None or figure > most):
            most = figure
    return most
