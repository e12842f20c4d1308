"""What an attempt used, from its pods' cgroups and its processes' own reports."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

import msgspec
from msgspec.structs import replace

from podlight.model.facts.pod import PodRef, Resources
from podlight.model.facts.usage import Usage
from podlight.model.outcome import AttemptPods
from podlight.model.record import AttemptRecord, PodRecord, Process

Number = TypeVar("Number", int, float)
Combination = Literal["total", "peak", "current"]
"""How the figures of several pods give an attempt's: their sum, the greatest, or the sum over
those that still run."""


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
    launch_role: str = ""
    """What a launched pod is in its job, such as `driver`."""
    count: int = 1
    """Above 1, this is the sum of so many earlier intervals that are priced alike.

    Then `pod` is empty, `until` is `since` plus all their seconds, and `peak_memory_bytes` is the
    mean of their peaks, weighted by time.
    """


class Used(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An attempt's figures. None means that one is not known.

    A field that is annotated with a `Combination` is filled from the `Usage` field of its name.
    """

    cpu_seconds: float | None = None
    peak_cores: Annotated[float | None, "peak"] = None
    throttled_seconds: Annotated[float | None, "total"] = None
    throttled_ratio: float | None = None
    """The share of scheduler periods in which the CPU limit held it back."""
    peak_memory_bytes: int | None = None
    """Of the pod that did the work, without the page cache where that can be told apart."""
    peak_kernel_bytes: int | None = None
    """The kernel's peak for that pod, page cache included."""
    disk_read_bytes: Annotated[int | None, "total"] = None
    disk_written_bytes: Annotated[int | None, "total"] = None
    network_received_bytes: Annotated[int | None, "total"] = None
    network_sent_bytes: Annotated[int | None, "total"] = None
    peak_connections: Annotated[int | None, "peak"] = None
    cores: Annotated[float | None, "current"] = None
    memory_bytes: Annotated[int | None, "current"] = None
    connections: Annotated[int | None, "current"] = None


FIGURES: dict[str, Combination] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Used, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
"""The fields of `Used` that come straight from its pods' `Usage`."""


_NO_USAGE = Usage()


def list_intervals(
    record: AttemptRecord, pods: AttemptPods, ended_at: float | None
) -> tuple[PodInterval, ...]:
    """List one for each of its own pods, then one for each process on a shared worker."""
    own = (*pods.executors, *pods.operators)
    intervals = [_describe_own_pod(record, pod, ended_at) for pod in own]
    for process in record.processes:
        pod, ended = pods.by_uid.get(process.pod_uid), process.ended
        if pod and pod.dedicated:
            continue
        intervals.append(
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
    return tuple(intervals)


def _describe_own_pod(record: AttemptRecord, pod: PodRecord, ended_at: float | None) -> PodInterval:
    state, usage = pod.state, pod.usage or _NO_USAGE
    assert state, "only a pod's state makes it an attempt's own"
    processes = [one for one in record.processes if one.pod_uid == pod.ref.uid]
    since, until, share = _find_share(record, pod)
    cpu, peak = usage.cpu_seconds, usage.peak_anon_bytes
    if ends := [one.ended for one in processes if one.ended]:
        cpu = _most((cpu, _sum([end.cpu_seconds for end in ends])))
        peak = _most([peak, *[end.peak_rss_bytes for end in ends]])
    started_at = main.started_at if (main := state.main) else None
    last = until or ended_at
    ready_at = _find_ready(processes[0], last) if processes and started_at else started_at or last
    return PodInterval(
        pod=pod.ref,
        role="operator" if state.role == "operator" else "executor",
        launch_role=state.launch_role,
        since=since,
        until=until,
        started_at=started_at,
        ip=state.ip,
        node_labels=pod.node_labels,
        requests=state.requests,
        limits=state.limits,
        reserved=state.reserved,
        cpu_seconds=cpu and cpu * share,
        peak_memory_bytes=peak or usage.peak_kernel_bytes if _owns_last(record, pod) else None,
        startup_seconds=max(min(ready_at, last or ready_at) - since, 0)
        if since and ready_at
        else 0,
    )


def _find_ready(process: Process, otherwise: float | None) -> float | None:
    """When Airflow's boot ended in that process."""
    if not process.started:
        return process.started_at
    return process.started.executing_at or (process.ended.ended_at if process.ended else otherwise)


def _owns_last(record: AttemptRecord, pod: PodRecord) -> bool:
    """A pod's peaks are not timed, so they go to the last try that followed it."""
    return pod.owners[-1][1] == record.attempt


def _find_share(record: AttemptRecord, pod: PodRecord) -> tuple[float | None, float | None, float]:
    """Return the times between which *pod* was the attempt's, and their share of its life."""
    until, owners = pod.ended_at, pod.owners
    if not (pod.ref.node and pod.state):
        return None, until, 1
    since = pod.state.scheduled_at or pod.created_at
    until = until and max(since, until)
    if len(owners) == 1:
        return since, until, 1
    last = until or max(since, pod.usage_at, owners[-1][0])
    bounds = [since, *sorted(min(max(at, since), last) for at, _ in owners[1:]), last]
    turn = [owner for _, owner in owners].index(record.attempt)
    start, end = bounds[turn : turn + 2]
    is_last = turn == len(owners) - 1
    share = (end - start) / (last - since) if last > since else float(is_last)
    return start, until if is_last else end, share


def combine_intervals(intervals: Iterable[PodInterval], now: float) -> tuple[PodInterval, ...]:
    """Add up the intervals that are priced alike. One that still lasts counts up to *now*.

    A pod costs the larger of its request and its use, so those that used more than they requested
    are added up apart from the others. The price of each sum is then the sum of the prices.
    """
    groups: dict[object, list[tuple[PodInterval, float]]] = {}
    for one in intervals:
        seconds = 0 if one.since is None else max((one.until or now) - one.since, 0)
        reserved = Resources() if one.role == "shared" else one.reserved
        cpu, peak = one.cpu_seconds, one.peak_memory_bytes
        key = (
            (one.role, reserved, one.requests, one.limits, *sorted(one.node_labels.items())),
            (bool(seconds), one.started_at is None, one.launch_role),
            None if cpu is None else cpu > (reserved.cores or 0) * seconds,
            None if peak is None else peak > (reserved.memory_bytes or 0),
        )
        groups.setdefault(key, []).append((one, seconds))
    return tuple(map(_add_intervals, groups.values()))


def _add_intervals(group: list[tuple[PodInterval, float]]) -> PodInterval:
    first, seconds = group[0][0], sum(seconds for _, seconds in group)
    if len(group) == 1:
        return first
    peak = first.peak_memory_bytes
    if peak is not None and seconds:
        peak = round(sum((one.peak_memory_bytes or 0) * part for one, part in group) / seconds)
    return replace(
        first,
        pod=PodRef("", "", ""),
        ip="",
        until=first.until if first.since is None else first.since + seconds,
        cpu_seconds=_sum(one.cpu_seconds for one, _ in group),
        peak_memory_bytes=peak,
        startup_seconds=sum(one.startup_seconds for one, _ in group),
        count=sum(one.count for one, _ in group),
    )


def find_main_interval(
    intervals: Sequence[PodInterval], failed_uid: str = ""
) -> PodInterval | None:
    """Return the interval in which the work was done, or failed. Its size is the attempt's."""
    if len(intervals) == 1:
        return intervals[0]
    return max(
        reversed(intervals),
        key=lambda one: (
            one.count == 1,
            one.pod.uid == failed_uid != "",
            one.role == "operator",
            one.peak_memory_bytes or 0,
        ),
        default=None,
    )


def add_usage(
    record: AttemptRecord,
    intervals: Sequence[PodInterval],
    main: PodInterval | None,
    pods: AttemptPods,
    oom: bool,
) -> Used:
    """Combine the figures of the attempt's *intervals* with those of its archive.

    With *oom*, the kernel's peak counts: it had given up the page cache before it killed.
    """
    figures: dict[str, Any] = {}
    if record.connection_peaks:
        figures["peak_connections"] = max(record.connection_peaks)
    peak, usage = main.peak_memory_bytes if main else None, _NO_USAGE
    for pod in (*pods.executors, *pods.operators):
        if not pod.usage:
            continue
        last = _owns_last(record, pod)
        share = _find_share(record, pod)[2] if len(pod.owners) > 1 else 1
        live = last and not pod.usage.final and not pod.over_at
        _add_figures(figures, pod.usage, {"total": share, "peak": last, "current": live})
        if main and last and pod.ref.uid == main.pod.uid:
            usage = pod.usage
    cpu = _sum([one.cpu_seconds for one in intervals])
    if archived := record.archived:
        _add_figures(figures, archived.used, {"total": 1, "peak": 1, "current": 1})
        cpu = _sum((cpu, archived.used.cpu_seconds))
        peak = peak if oom else _most((peak, archived.used.peak_memory_bytes))
    return Used(
        cpu_seconds=cpu,
        throttled_ratio=(usage.throttled_periods or 0) / usage.periods if usage.periods else None,
        peak_memory_bytes=_most((peak, usage.peak_kernel_bytes)) if oom else peak,
        peak_kernel_bytes=usage.peak_kernel_bytes,
        **figures,
    )


def _add_figures(
    figures: dict[str, Any], source: Usage | Used, shares: dict[Combination, float]
) -> None:
    for name, combination in FIGURES.items():
        if (share := shares[combination]) and (value := getattr(source, name)) is not None:
            value = value if share == 1 else type(value)(value * share)
            if (old := figures.get(name)) is not None:
                value = max(old, value) if combination == "peak" else old + value
            figures[name] = value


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
