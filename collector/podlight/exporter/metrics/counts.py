"""What attempts and pods add to the stored counters."""

from typing import get_args

from podlight.ledger.counters import Counting, SeriesKey
from podlight.model.cause import OOM_KINDS, CauseKind
from podlight.model.metrics import Metric
from podlight.model.metrics import attempts as metrics
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.states import OPEN_STATES, State
from podlight.model.summary import Summary
from podlight.model.timeline import PhaseName

_STAGES: dict[PhaseName, str] = {
    "scheduled": "waiting",
    "queued": "waiting",
    "unscheduled": "waiting",
    "pull_and_init": "overhead",
    "boot": "overhead",
    "teardown": "overhead",
    "execution": "execution",
    "deferred": "deferred",
}


def name_task(summary: Summary) -> SeriesKey:
    return summary.install, summary.attempt.dag_id, summary.attempt.task_id


def prepare_install(counters: Counting, install: str) -> None:
    """Start an install's main series early, so that they are past their zeros when needed."""
    if counters.has((install,)):
        return
    for state in get_args(State):
        if state not in OPEN_STATES:
            counters.add(metrics.ATTEMPTS, (install, state), None)
    for cause in get_args(CauseKind):
        counters.add(metrics.FAILURES, (install, cause), None)
    for metric in (metrics.DURATION, metrics.PEAK_MEMORY, metrics.POD_START, metrics.PODS_CREATED):
        counters.add(metric, (install,), None)


def prepare_task(counters: Counting, summary: Summary) -> None:
    prepare_install(counters, summary.install)
    if not counters.has(task := name_task(summary)):
        for state in ("success", "failed"):
            counters.add(metrics.TASK_ATTEMPTS, (*task, state), None)
        for metric in (metrics.TASK_RETRIES, metrics.TASK_OOM_KILLS, metrics.TASK_DURATION):
            counters.add(metric, task, None)


def count_pod(counters: Counting, old: PodRecord | None, new: PodRecord) -> None:
    """Count what *new* is the first record of the pod to show."""
    if not new.state:
        return
    prepare_install(counters, new.install)
    if new.state.component != "task":
        return
    if not (old and old.state):
        counters.add(metrics.PODS_CREATED, (new.install,), 1)
    if (seconds := _time_start(new)) is not None and (not old or _time_start(old) is None):
        counters.add(metrics.POD_START, (new.install,), seconds)


def _time_start(pod: PodRecord) -> float | None:
    main = pod.state.main if pod.state else None
    if not (pod.state and pod.state.created_at and main and main.started_at):
        return None
    return max(main.started_at - pod.state.created_at, 0)


def count_attempt(counters: Counting, record: AttemptRecord, summary: Summary) -> None:
    """Call this once, as the attempt settles."""
    prepare_task(counters, summary)
    task, install = name_task(summary), (summary.install,)
    cause, used = summary.cause.kind if summary.cause else "unknown", summary.used
    amounts: list[tuple[Metric, tuple[str, ...], float | None]] = [
        (metrics.TASK_ATTEMPTS, (*task, summary.state), 1),
        (metrics.TASK_RETRIES, task, 1 if summary.attempt.try_number > 1 else None),
        (metrics.TASK_OOM_KILLS, task, 1 if cause in OOM_KINDS else None),
        (metrics.TASK_DURATION, task, summary.duration),
        (metrics.TASK_CPU, task, used.cpu_seconds),
        (metrics.ATTEMPTS, (*install, summary.state), 1),
        (metrics.FAILURES, (*install, cause), 1 if summary.state == "failed" else None),
        (metrics.LOGS, (*install, summary.log.state), 1),
        (metrics.LOG_BYTES, install, summary.log.size_bytes),
        (metrics.DURATION, install, summary.duration),
        (metrics.PEAK_MEMORY, install, used.peak_memory_bytes),
        (metrics.CPU, install, used.cpu_seconds),
        (metrics.THROTTLED, install, used.throttled_seconds),
        (metrics.DISK, (*install, "read"), used.disk_read_bytes),
        (metrics.DISK, (*install, "written"), used.disk_written_bytes),
        (metrics.NETWORK, (*install, "received"), used.network_received_bytes),
        (metrics.NETWORK, (*install, "sent"), used.network_sent_bytes),
    ]
    for phase, seconds in summary.phase_seconds().items():
        amounts.append((metrics.PHASE, (*install, phase), seconds))
        if stage := _STAGES.get(phase):
            amounts.append((metrics.TASK_STAGE, (*task, stage), seconds))
    for metric, labels, amount in amounts:
        if amount is not None:
            counters.add(metric, labels, amount)

    tally = counters.touch(task)
    figures = list_figures(summary)
    if tally.run_id == summary.attempt.run_id:
        raise_figures(tally.gauges, figures)
    elif figures[_LAST_ENDED] >= tally.gauges.get(_LAST_ENDED, 0):
        tally.run_id, tally.gauges = summary.attempt.run_id, figures
    if record.processes or _ran_in_silence(summary):
        counters.touch(install).gauges[metrics.PLUGIN_ACTIVE.name] = float(bool(record.processes))


_LAST_ENDED = metrics.TASK_LAST_ENDED.name


def _ran_in_silence(summary: Summary) -> bool:
    """An agent read all that a task printed, in a pod that nothing cut short, and saw no plugin."""
    ran = any(stay.role == "executor" and stay.started_at for stay in summary.stays)
    undisturbed = not summary.cause or summary.cause.kind == "unknown"
    return ran and undisturbed and summary.log.read


def list_figures(summary: Summary) -> dict[str, float]:
    """The attempt's values for the gauges of a task's latest run, by metric name."""
    used, duration = summary.used, summary.duration
    mean_cores = used.cpu_seconds / max(duration, 1) if used.cpu_seconds and duration else None
    requests, limits = summary.requests, summary.limits
    figures = (
        (metrics.TASK_LAST_ENDED, summary.ended_at),
        (metrics.TASK_LAST_DURATION, duration),
        (metrics.TASK_PEAK_MEMORY, used.peak_memory_bytes),
        (metrics.TASK_PEAK_CORES, used.peak_cores or mean_cores),
        (metrics.TASK_THROTTLED, used.throttled_ratio),
        (metrics.TASK_PEAK_CONNECTIONS, used.peak_connections),
        (metrics.TASK_CPU_REQUEST, requests.cores),
        (metrics.TASK_CPU_LIMIT, limits.cores),
        (metrics.TASK_MEMORY_REQUEST, requests.memory_bytes),
        (metrics.TASK_MEMORY_LIMIT, limits.memory_bytes),
    )
    return {metric.name: value for metric, value in figures if value is not None}


def raise_figures(figures: dict[str, float], others: dict[str, float]) -> None:
    for name, value in others.items():
        if value >= figures.get(name, value):
            figures[name] = value
