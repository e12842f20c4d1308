"""The past runs of a task or a DAG, with what was usual at each. Times are Unix seconds."""

import msgspec

from podlight.model.baseline import Baseline
from podlight.model.environment import Difference
from podlight.model.units import format_seconds

MAX_POINTS = 100


class HistoryPoint(msgspec.Struct, frozen=True, kw_only=True):
    """One run in which the task succeeded or, for a DAG, one run that succeeded."""

    run_id: str
    began_at: float
    seconds: float
    """For a mapped task, the mean of its instances."""
    peak_memory_bytes: int | None = None
    cpu_seconds: float | None = None
    """A DAG has the highest peak among its tasks, and the sum of their CPU time."""
    cost: float | None = None
    """Of all the attempts in that run, failed ones too."""
    attempts: int = 1
    baseline: Baseline | None = None
    """What was usual then, from the runs before it."""
    slow: bool = False
    changes: tuple[Difference, ...] = ()
    """What differs from the run before it."""


class History(msgspec.Struct, frozen=True, kw_only=True):
    """Up to `MAX_POINTS` runs, oldest first. `task_id` is empty for a whole DAG."""

    install: str
    dag_id: str
    task_id: str
    points: list[HistoryPoint]
    currency: str


class SlowedTask(msgspec.Struct, frozen=True, kw_only=True):
    """A task whose median duration in a period is well above that of its runs before it."""

    install: str
    dag_id: str
    task_id: str
    seconds: float
    usual_seconds: float
    changed: tuple[str, ...]
    """What differs between its last run before the period and its last in the period."""


def describe_slowed_task(task: SlowedTask) -> str:
    text = f"{format_seconds(task.seconds)}, against {format_seconds(task.usual_seconds)} before."
    return text + (f" Changed: {', '.join(task.changed)}." if task.changed else "")
