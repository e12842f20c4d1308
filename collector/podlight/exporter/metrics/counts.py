"""Says what attempts and pods add to the stored counters."""

from typing import get_args

from podlight.ledger.counters import CounterUpdate, SeriesKey
from podlight.model.cause import OOM_KINDS, STOP_KINDS, CauseKind
from podlight.model.metrics import Metric, launched
from podlight.model.metrics import attempts as metrics
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.states import OPEN_STATES, State
from podlight.model.summary import Summary
from podlight.model.timeline import PhaseName

_Amount = tuple[Metric, tuple[str, ...], float | None]
_LAST_ENDED = metrics.TASK_LAST_ENDED.name
_STAGES: dict[PhaseName, str] = {
    "scheduled": "waiting",
    "queued": "waiting",
    "unscheduled": "waiting",
    "pull_and_init": "overhead",
    "boot": "overhead",
    "teardown": "overhead",
    "execution": "execution",
    "deferred": "deferred",
    "rescheduled": "deferred",
}


def name_task(summary: Summary) -> SeriesKey:
    return summary.install, summary.attempt.dag_id, summary.attempt.task_id


def name_run(summary: Summary) -> str:
    """A run that was deleted and made again is another run."""
    return summary.attempt.run_id + (f"\n{summary.execution}" if summary.execution else "")


def prepare_install(counters: CounterUpdate, install: str) -> None:
    """Start an install's main series early, so that they are past their zeros when needed."""
    if counters.has((install,)):
        return
    for state in get_args(State):
        if state not in OPEN_STATES:
            counters.add(metrics.ATTEMPTS, (install, state), None)
    for cause in get_args(CauseKind):
        if cause not in STOP_KINDS:
            counters.add(metrics.FAILURES, (install, cause), None)
    for metric in (metrics.DURATION, metrics.PEAK_MEMORY, metrics.POD_START, metrics.PODS_CREATED):
        counters.add(metric, (install,), None)


def prepare_task(counters: CounterUpdate, summary: Summary) -> None:
    prepare_install(counters, summary.install)
    if not counters.has(task := name_task(summary)):
        for state in ("success", "failed"):
            counters.add(metrics.TASK_ATTEMPTS, (*task, state), None)
        for metric in (metrics.TASK_RETRIES, metrics.TASK_OOM_KILLS, metrics.TASK_DURATION):
            counters.add(metric, task, None)


def count_pod(counters: CounterUpdate, old: PodRecord | None, new: PodRecord) -> None:
    """Count what *new* is the first record of the pod to show."""
    if not new.state or new.foreign:
        return
    if old and old.foreign:
        old = None  # It was not yet known to be a task's.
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


def count_attempt(
    counters: CounterUpdate, record: AttemptRecord, summary: Summary, counted_unknown: bool
) -> None:
    """Call this as the attempt settles. It may have settled before, as `unknown`.

    Its figures count once: with the first of those or, if that was only for its silence, the last.
    """
    prepare_task(counters, summary)
    unknown = summary.state == "unknown"
    amounts = [] if unknown and counted_unknown else _list_outcomes(summary)
    if not (unknown if record.abandoned_at else counted_unknown):
        amounts += _list_totals(summary)
    for metric, labels, amount in amounts:
        if amount is not None:
            counters.add(metric, labels, amount)

    group, figures = counters.touch(name_task(summary)), list_figures(summary)
    if group.run == name_run(summary):
        raise_figures(group.gauges, figures)
    elif figures[_LAST_ENDED] >= group.gauges.get(_LAST_ENDED, 0):
        group.run, group.gauges = name_run(summary), figures
    if record.processes or _ran_in_silence(summary):
        active = float(bool(record.processes))
        counters.touch((summary.install,)).gauges[metrics.PLUGIN_ACTIVE.name] = active


def _list_outcomes(summary: Summary) -> list[_Amount]:
    task, install = name_task(summary), summary.install
    cause = summary.cause.kind if summary.cause else "unknown"
    shared = bool(summary.intervals) and summary.intervals[-1].role == "shared"
    scaled_down = shared and (summary.state, cause) == ("failed", "pod_deleted")
    return [
        (launched.SCALE_DOWN_KILLS, (install,), 1 if scaled_down else None),
        (metrics.TASK_ATTEMPTS, (*task, summary.state), 1),
        (metrics.TASK_OOM_KILLS, task, 1 if cause in OOM_KINDS else None),
        (metrics.ATTEMPTS, (install, summary.state), 1),
        (metrics.FAILURES, (install, cause), 1 if summary.state == "failed" else None),
    ]


def _list_totals(summary: Summary) -> list[_Amount]:
    task, install = name_task(summary), summary.install
    amounts: list[_Amount] = [
        (metrics.TASK_RETRIES, task, 1 if summary.attempt.try_number > 1 else None),
        (metrics.TASK_DURATION, task, summary.duration),
        (metrics.DURATION, (install,), summary.duration),
        (metrics.LOGS, (install, summary.log.state), 1),
        (metrics.LOG_BYTES, (install,), summary.log.size_bytes),
    ]
    for name, metric, labels in metrics.USED_TOTALS:
        key = task if "task_id" in metric.labels else (install,)
        amounts.append((metric, (*key, *labels), getattr(summary.used, name)))
    for totals in summary.roles:
        if totals.role:
            amounts.append((launched.LAUNCHED_PODS, (install, totals.role), totals.pods))
        for one in totals.failures:
            labels = install, totals.role, one.cause.kind
            amounts.append((launched.LAUNCHED_FAILURES, labels, one.pods))
    for phase, seconds in summary.phase_seconds().items():
        amounts.append((metrics.PHASE, (install, phase), seconds))
        if stage := _STAGES.get(phase):
            amounts.append((metrics.TASK_STAGE, (*task, stage), seconds))
    return amounts


def _ran_in_silence(summary: Summary) -> bool:
    """An agent read all that a task printed, in a pod that nothing cut short, and saw no plugin."""
    ran = any(one.role == "executor" and one.started_at for one in summary.intervals)
    undisturbed = not summary.cause or summary.cause.kind == "unknown"
    return ran and undisturbed and summary.log.read


def list_figures(summary: Summary) -> dict[str, float]:
    """Return the attempt's values for the gauges of a task's latest run, by metric name."""
    used, duration = summary.used, summary.duration
    mean_cores = used.cpu_seconds / max(duration, 1) if used.cpu_seconds and duration else None
    requests, limits = summary.requests, summary.limits
    figures = (
        (metrics.TASK_LAST_ENDED, summary.ended_at),
        (metrics.TASK_LAST_DURATION, duration),
        (metrics.TASK_PEAK_CORES, used.peak_cores or mean_cores),
        *((metric, getattr(used, name)) for name, metric in metrics.USED_GAUGES),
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
