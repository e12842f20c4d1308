"""Defines the alerts on tasks and their pods."""

from podlight.model.metrics import Metric
from podlight.model.metrics import attempts as metrics
from podlight_dashboards.alerts import INSTALL, TASK, Alert, by, label, scoped, show_value

_NAME = f"{label('dag_id')}.{label('task_id')} in {label('install')}"
# The tasks beyond the cap share their series, so one's peak would meet another's limit.
_OWN = f'dag_id!="{metrics.OTHER}"'


def _task_value(metric: Metric) -> str:
    return by("max", TASK, scoped(metric, _OWN))


def _count(identity: tuple[str, ...], window: str, metric: Metric, *matchers: str) -> str:
    """A stored counter's growth. It is one series, whichever pods or replicas have served it."""
    series, labels = scoped(metric, *matchers), ("cluster", *metric.labels)
    now, last = (by("max", labels, one) for one in (series, f"last_over_time({series}[{window}])"))
    least = by("min", labels, f"min_over_time({series}[{window}])")
    return by("sum", identity, f"({now} or {last}) - {least}")


def _in_a_week(metric: Metric, *matchers: str) -> str:
    """A stored counter outlives restarts, so two samples do the work of a week of them."""
    series = scoped(metric, _OWN, *matchers)
    now, then = (
        by("max", TASK, one) for one in (series, f"last_over_time({series}[10m] offset 7d)")
    )
    return f"({now} - {then} >= 0 or {now})"


# The figures of a task's latest run stay until its next, which may be a week away.
_JUST_ENDED = f"{_task_value(metrics.TASK_LAST_ENDED)} > time() - 1800"
_FRESH = f"({_task_value(metrics.TASK_RUNNING)} or {_JUST_ENDED})"
_FAILED = _count(INSTALL, "15m", metrics.ATTEMPTS, 'state="failed"')
_DECIDED = _count(INSTALL, "15m", metrics.ATTEMPTS, 'state=~"failed|success"')
_SUCCESSES = _in_a_week(metrics.TASK_ATTEMPTS, 'state="success"')

ALERTS = (
    Alert(
        name="PodlightTaskOOMKilled",
        fires_when="A task's OOM kills in 30 minutes exceed $oom_kills",
        topic="tasks",
        audience="team",
        identity=TASK,
        condition=f"{_count(TASK, '30m', metrics.TASK_OOM_KILLS)} > $oom_kills",
        thresholds={"oom_kills": 0},
        summary=f"{_NAME} ran out of memory in the last 30 minutes.",
        dashboard="podlight-task",
    ),
    Alert(
        name="PodlightTaskMemoryNearLimit",
        fires_when="Its peak, as a share of its limit, exceeds $memory_ratio",
        topic="tasks",
        audience="team",
        identity=TASK,
        condition=f"{_task_value(metrics.TASK_PEAK_MEMORY)} / "
        f"({_task_value(metrics.TASK_MEMORY_LIMIT)} > 0) > $memory_ratio and {_FRESH}",
        thresholds={"memory_ratio": 0.9},
        summary=f"{_NAME} reached {show_value('humanizePercentage')} of its memory limit.",
        dashboard="podlight-task",
    ),
    Alert(
        name="PodlightTaskThrottled",
        fires_when="Its throttled share exceeds $throttled_ratio, in a run longer than "
        "$throttled_min_seconds",
        topic="tasks",
        audience="team",
        severity="info",
        identity=TASK,
        # Python's start takes all the CPU that it can get, so every short task is throttled.
        condition=f"{_task_value(metrics.TASK_THROTTLED)} > $throttled_ratio and {_FRESH} and "
        f"({_task_value(metrics.TASK_RUNNING_FOR)} or {_task_value(metrics.TASK_LAST_DURATION)}) "
        "> $throttled_min_seconds",
        thresholds={"throttled_ratio": 0.5, "throttled_min_seconds": 300},
        summary=f"{_NAME} was throttled by its CPU limit "
        f"{show_value('humanizePercentage')} of the time.",
        dashboard="podlight-task",
    ),
    Alert(
        name="PodlightTaskSlow",
        fires_when="It has run for $slow_factor times its week's mean, and over $slow_min_seconds",
        topic="tasks",
        audience="team",
        identity=TASK,
        # Dividing by successes alone keeps skips and quick failures from lowering the usual time.
        condition=f"({_task_value(metrics.TASK_RUNNING_FOR)} > $slow_min_seconds) > $slow_factor * "
        f"{_in_a_week(metrics.TASK_DURATION)} / ({_SUCCESSES} >= 3)",
        thresholds={"slow_factor": 3, "slow_min_seconds": 600},
        summary=f"{_NAME} has run for {show_value('humanizeDuration')}, far longer than usual.",
        dashboard="podlight-task",
    ),
    Alert(
        name="PodlightFailuresSpiking",
        fires_when="Failures in 15 minutes exceed the share $failure_ratio, and number "
        "$failure_min_count or more",
        topic="tasks",
        audience="team",
        identity=INSTALL,
        condition=f"({_FAILED} >= $failure_min_count) / {_DECIDED} > $failure_ratio",
        thresholds={"failure_ratio": 0.25, "failure_min_count": 5},
        pending_period="2m",
        summary=f"{show_value('humanizePercentage')} of the attempts in {label('install')} "
        "failed in the last 15 minutes.",
        dashboard="podlight-overview",
    ),
    Alert(
        name="PodlightPodsPending",
        fires_when="A task pod is pending for over $pending_seconds",
        topic="scheduler",
        audience="platform",
        identity=INSTALL,
        condition=f"{by('max', INSTALL, scoped(metrics.OLDEST_PENDING))} > $pending_seconds",
        thresholds={"pending_seconds": 300},
        pending_period="2m",
        summary=f"A task pod of {label('install')} has been pending "
        f"for {show_value('humanizeDuration')}.",
        dashboard="podlight-capacity",
    ),
)
