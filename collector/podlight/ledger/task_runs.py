"""Stores a row for each run in which a task succeeded. Baselines are worked out from these."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from podlight.ledger.database import KEYS, upsert
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import metadata
from podlight.ledger.writer import Ledger
from podlight.model.baseline import RECENT_RUNS

KEPT_RUNS = 100
"""A task keeps so many of its runs when their attempts have left the ledger."""
IDLE_DAYS = 100
"""After so long with no success, a task keeps none of those."""

task_runs = sa.Table(
    "task_runs",
    metadata,
    sa.Column("install", sa.Text, primary_key=True),
    sa.Column("dag_id", sa.Text, primary_key=True),
    sa.Column("task_id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("scheduled_for", sa.BigInteger, nullable=False),
    sa.Column("began_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("longest_seconds", sa.Double, nullable=False),
    sa.Column("cpu_seconds", sa.Double),
    sa.Column("peak_memory_bytes", sa.BigInteger),
    sa.Column("slow", sa.Boolean, nullable=False),
    sa.Column("attempt", sa.LargeBinary),
    sa.Column("environment", sa.LargeBinary),
    sa.Index("task_runs_ended", "install", "dag_id", "task_id", "ended_at"),
    sqlite_with_rowid=False,
)
"""Each `TaskRun`."""


class TaskName(NamedTuple):
    """A task, in all its runs."""

    install: str
    dag_id: str
    task_id: str


class TaskRun(NamedTuple):
    """A task's successes in one run: one attempt, or those of all its mapped instances."""

    run_id: str
    scheduled_for: int
    """The run's place in the calendar, which for a backfill is long before it ran."""
    began_at: float
    ended_at: float
    attempts: int
    seconds: float
    """The mean of their durations, as `cpu_seconds` is of their CPU time."""
    longest_seconds: float
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    slow: bool
    attempt: bytes | None
    environment: bytes | None
    """The key and the `TaskEnvironment` of the longest. Runs from before revision 0006 lack them.
    """


_c = task_runs.c
_OF_TASK = [_c[name] == sa.bindparam(name) for name in TaskName._fields]
_SELECT = sa.select(*_c[TaskRun._fields]).where(*_OF_TASK)
_NEWEST = _SELECT.where(_c.ended_at <= sa.bindparam("before")).order_by(_c.ended_at.desc())
_SELECT_LATEST = _NEWEST.limit(sa.bindparam("limit"))
_SELECT_ONE = _SELECT.where(_c.run_id == sa.bindparam("run_id"))
_AGE = sa.bindparam("at", type_=sa.BigInteger) - _c.scheduled_for
# Two hours each way leave room for a change of the clocks.
_SELECT_SAME_TIME = _NEWEST.where((_AGE + 7200) % 86400 <= 14400).limit(2000)
_SELECT_SHORTEST = sa.select(
    sa.func.min(_NEWEST.with_only_columns(_c.seconds).limit(RECENT_RUNS).subquery().c.seconds)
)
_SELECT_SHORTEST_EVER = (
    sa.select(_c.task_id, sa.func.min(_c.seconds))
    .where(*_OF_TASK[:2], _c.task_id.in_(KEYS))
    .group_by(_c.task_id)
)


def load_task_runs(
    connection: sa.Connection, task: TaskName, before: float, limit: int = KEPT_RUNS
) -> list[TaskRun]:
    """Return the latest that had ended by *before*, oldest first."""
    rows = connection.execute(_SELECT_LATEST, {**task._asdict(), "before": before, "limit": limit})
    return list(map(TaskRun._make, reversed(rows.all())))


def load_same_time(
    connection: sa.Connection, task: TaskName, before: float, at: float
) -> list[TaskRun]:
    """As `load_task_runs`, for the runs that were scheduled for about the time of day of *at*."""
    values = {**task._asdict(), "before": before, "at": int(at)}
    return list(map(TaskRun._make, reversed(connection.execute(_SELECT_SAME_TIME, values).all())))


def load_task_run(connection: sa.Connection, task: TaskName, run_id: str) -> TaskRun | None:
    row = connection.execute(_SELECT_ONE, {**task._asdict(), "run_id": run_id}).first()
    return TaskRun._make(row) if row else None


def find_shortest(connection: sa.Connection, task: TaskName, before: float) -> float | None:
    """Return the least duration among the recent runs, at a fraction of the cost of a baseline."""
    shortest: float | None = connection.scalar(
        _SELECT_SHORTEST, {**task._asdict(), "before": before}
    )
    return shortest


def find_shortest_ever(
    connection: sa.Connection, tasks: Iterable[TaskName]
) -> dict[TaskName, float]:
    """Return each task's least duration, or infinity if it has none, with one query a DAG."""
    found = dict.fromkeys(tasks, math.inf)
    for (install, dag_id), some in groupby(sorted(found), lambda task: task[:2]):
        values = {"install": install, "dag_id": dag_id, "keys": [task.task_id for task in some]}
        for task_id, seconds in connection.execute(_SELECT_SHORTEST_EVER, values):
            found[TaskName(install, dag_id, task_id)] = seconds
    return found


def save_task_runs(connection: sa.Connection, runs: Iterable[tuple[TaskName, TaskRun]]) -> None:
    upsert(connection, task_runs, [task._asdict() | run._asdict() for task, run in runs])


def trim_task_runs(ledger: Ledger) -> None:
    """Delete the runs from before the ledger's horizon, except each task's latest."""
    task, idle_at = _c[TaskName._fields], ledger.clock() - IDLE_DAYS * 86400
    with ledger.read() as connection:
        horizon = read_horizon(connection)
        first, last = sa.func.min(_c.ended_at), sa.func.max(_c.ended_at)
        surplus = (sa.func.count() > KEPT_RUNS) | (last < idle_at)
        select = sa.select(*task, last).group_by(*task).having(first < horizon, surplus)
        found = connection.execute(select).all()
    for start in range(0, len(found), 50):
        with ledger.write() as transaction:
            _trim_tasks(transaction.connection, found[start : start + 50], horizon, idle_at)


def _trim_tasks(
    connection: sa.Connection,
    found: Collection[Sequence[Any]],
    horizon: float,
    idle_at: float,
) -> None:
    oldest_kept = _NEWEST.with_only_columns(_c.ended_at).offset(KEPT_RUNS - 1).limit(1)
    for *names, last_at in found:
        task, cutoff = TaskName(*names)._asdict(), horizon
        if last_at >= idle_at:
            cutoff = min(cutoff, connection.scalar(oldest_kept, {**task, "before": last_at}) or 0)
        connection.execute(task_runs.delete().filter_by(**task).where(_c.ended_at < cutoff))
