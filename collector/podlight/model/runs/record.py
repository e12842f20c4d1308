"""Holds what is known of a run, and tells apart the executions of one that was created again."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.facts.run import Branched, DagLink, RunRow
from podlight.model.runs.graph import DagGraph
from podlight.model.states import State

RunState = Literal["queued", "running", "success", "failed", "unknown"]
"""`unknown`: tasks were left that never started, and no source said how the run ended."""

CLOCK_ERROR_SECONDS = 2
"""Kubernetes rounds its times down to the second, and the clocks of nodes differ a little."""


class RunName(NamedTuple):
    """What all the executions of a run share."""

    install: str
    dag_id: str
    run_id: str


class RunAttempt(msgspec.Struct, frozen=True, gc=False):
    """As much of an attempt's `Summary` as its place in the run depends on."""

    key: bytes
    task_id: str
    map_index: int
    try_number: int
    loop: str
    state: State
    began_at: float
    ended_at: float | None
    will_retry: bool | None = None
    run_started_at: float | None = None
    execution: int = 0
    pool: str | None = None
    """None for the default pool."""


class RunFact(NamedTuple):
    """A stored fact about a run. A `str` is the digest of the graph that an attempt reported."""

    at: float
    attempt: AttemptId | None
    body: Branched | DagLink | RunRow | str


class RunRecord(NamedTuple):
    """All that is known of one execution of a run."""

    name: RunName
    execution: int
    attempts: Sequence[RunAttempt]
    """In the order in which they began."""
    facts: Sequence[RunFact] = ()
    """Oldest first."""
    graph: DagGraph = {}
    deleted: bool = False
    """A later execution has taken its id."""


class RunSummary(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One execution of a run. Times are Unix seconds."""

    install: str
    dag_id: str
    run_id: str
    execution: int = 0
    """Above 0 if the ledger already had a run of this id, which was deleted."""
    state: RunState
    started_at: float
    """Airflow's `start_date`, which it sets again when an ended run is cleared."""
    ended_at: float | None = None
    duration_seconds: float | None = None
    """None until it ends."""
    usual_seconds: float | None = None
    """The median duration of the DAG's earlier successes, once there are enough of them."""
    late_seconds: float | None = None
    """How much longer than usual it took, if that is outside the usual spread."""
    cleared: bool = False
    """It had ended, and was cleared. Its duration covers only what ran after that."""
    run_type: str = ""
    logical_date: float | None = None
    run_after: float | None = None
    owner: str = ""
    tags: tuple[str, ...] = ()
    """With `owner`, those of one of its first tasks."""

    @property
    def name(self) -> RunName:
        return RunName(self.install, self.dag_id, self.run_id)


def split_run(
    name: RunName, attempts: Sequence[RunAttempt], facts: Sequence[RunFact]
) -> list[RunRecord]:
    """Return a record for each execution, oldest first. Both sequences are in order of time.

    An attempt's own number counts only the executions in which it ran, so its time decides.
    """
    firsts: dict[int, float] = {}
    for one in attempts:
        if one.execution:
            firsts.setdefault(one.execution, min(one.run_started_at or one.began_at, one.began_at))
    if not firsts:
        return [RunRecord(name, 0, attempts, facts)]
    numbers, starts = [0, *sorted(firsts)], sorted(firsts.values())
    parts: list[tuple[list[RunAttempt], list[RunFact]]] = [([], []) for _ in numbers]
    for one in attempts:
        parts[bisect_right(starts, max(one.began_at, one.run_started_at or 0))][0].append(one)
    for fact in facts:
        started_at = fact.body.started_at if isinstance(fact.body, RunRow) else None
        parts[bisect_right(starts, (started_at or fact.at) + 0.001)][1].append(fact)
    return [
        RunRecord(name, number, *part, deleted=number != numbers[-1])
        for number, part in zip(numbers, parts, strict=True)
        if any(part)
    ]
