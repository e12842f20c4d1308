"""The answers about runs: a list of them, and the whole explanation of one. Times are Unix seconds.

`explain.run_sentences` words them, and `tracker.runs` puts them together from the ledger.
"""

from typing import Literal

import msgspec

from podlight.explain.critical_path import PathPhase
from podlight.explain.deadlines import RunForecast
from podlight.model.runs.record import RunSummary
from podlight.model.states import State

MAX_BLOCKED = 100
MAX_WATERFALL_ROWS = 200


class RunList(msgspec.Struct, frozen=True):
    """Some runs, the latest start first."""

    runs: list[RunSummary]


class LinkedRun(msgspec.Struct, frozen=True, kw_only=True):
    """A run of another DAG that this run, or one of its steps, waited for."""

    kind: Literal["asset", "trigger", "sensor"]
    dag_id: str
    run_id: str
    """Empty if the ledger has no run that a sensor's target fits."""
    task_id: str = ""
    """The producer, the triggering task or the sensor's target. Empty for the whole run."""
    text: str
    """Says what the tie is, and why that run took as long as it did."""
    critical_path: "tuple[PathStep, ...]" = ()
    """From that run's start to the end of `task_id`, or of the run."""
    started_by: "LinkedRun | None" = None


class PathStep(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt of the critical path, with its wait since the step before it ended."""

    task_id: str
    map_index: int = -1
    loop: str = ""
    try_number: int
    state: State
    start: float
    end: float
    seconds: float
    phases: dict[PathPhase, float]
    """In order of time. They add up to `seconds`."""
    usual_seconds: float | None = None
    usual_phases: dict[PathPhase, float] = {}
    """The task's medians in the usual runs. Only the longest steps have them, on their last try."""
    changed: tuple[str, ...] = ()
    """What differs from the task's last usual attempt, such as `image`."""
    slot_held_by: str = ""
    """Another instance of the task, if it ran for most of this one's wait for a slot."""
    waited_for: LinkedRun | None = None
    jobs: tuple[str, ...] = ()
    """A sentence for each AWS Glue run that it follows. Only the longest steps have them."""


class RunFailure(msgspec.Struct, frozen=True, kw_only=True):
    """The first task instance of a run to fail with no retry left."""

    task_id: str
    map_index: int = -1
    loop: str = ""
    try_number: int
    ended_at: float
    outcome: str
    """A sentence on why it failed. It may quote the task's exception."""
    blocked: tuple[str, ...] = ()
    """The first `MAX_BLOCKED` tasks downstream of it that became upstream_failed."""
    blocked_count: int = 0
    other_failures: int = 0

    @property
    def reason(self) -> str:
        """`outcome`, for a place where it has just been said that the task failed."""
        return self.outcome.removeprefix("Failed: ")


class WaterfallRow(msgspec.Struct, frozen=True, kw_only=True):
    """One attempt from when it began, or all the other instances of a large mapped task."""

    task_id: str
    map_index: int = -1
    loop: str = ""
    try_number: int
    attempts: int = 1
    """Above 1, the row runs from the first of so many to the last, and has no phases."""
    state: State
    start: float
    end: float | None
    phases: tuple[tuple[PathPhase, float, float], ...] = ()
    """Each with its start and end."""
    critical: bool = False
    usual: tuple[float, float] | None = None
    """When the task usually begins and ends, in seconds after its run's start."""


class RunExplanation(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that is said of one run."""

    run: RunSummary
    answer: str
    """Why it was late or failed, or else where its time went. It quotes no task's message."""
    notes: tuple[str, ...] = ()
    """Further sentences: that it was cleared, started late, or has no known dependencies."""
    forecast: RunForecast = RunForecast()
    seconds: float
    """Its duration or, while it runs, its age. The steps of `critical_path` add up to this."""
    critical_path: tuple[PathStep, ...] = ()
    phases: dict[PathPhase, float] = {}
    """The totals along the path."""
    failure: RunFailure | None = None
    started_by: LinkedRun | None = None
    attempts: int = 0
    cost: float | None = None
    """Of all its attempts that have been charged. None if none has."""
    currency: str = ""
    waterfall: tuple[WaterfallRow, ...] = ()
    """Only on request: up to `MAX_WATERFALL_ROWS`, in order of their start."""
    waterfall_omitted: int = 0
    """How many attempts are in none of its rows."""


class LateDag(msgspec.Struct, frozen=True, kw_only=True):
    """A DAG's late runs in a report's period, and why the worst of them was late."""

    install: str
    dag_id: str
    runs: int
    late_runs: int
    late_seconds: float
    """How much longer than usual they took, together."""
    worst_run_id: str
    worst_answer: str
