"""Finds a run in the ledger, and loads it with its dependencies and its usual runs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from podlight.explain.critical_path import PathFinder
from podlight.ledger import runs as stored
from podlight.ledger.records import load_summaries
from podlight.ledger.runs import due_runs, runs
from podlight.ledger.schema import attempts
from podlight.model.query import InvalidRequest
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.record import RunName, RunRecord, RunSummary
from podlight.model.runs.summary import (
    compare_run,
    select_usual_runs,
    summarize_run,
)
from podlight.model.summary import Context


class LoadedRun:
    """One execution of a run, as the ledger has it now."""

    def __init__(self, connection: sa.Connection, record: RunRecord, now: float) -> None:
        self.record = record
        self.dependencies = RunDependencies(record)
        self._connection = connection
        self._now = now

    @cached_property
    def _uncompared(self) -> RunSummary:
        (context,) = load_contexts(self._connection, [self.record])
        return summarize_run(self.record, self.dependencies, context, self._now).summary

    @cached_property
    def usual_runs(self) -> Sequence[RunSummary]:
        run = self._uncompared
        earlier = () if run.cleared else stored.list_earlier_successes(self._connection, run)
        return select_usual_runs(run, earlier)

    @cached_property
    def summary(self) -> RunSummary:
        return compare_run(self._uncompared, self.usual_runs, self._now)

    def assume_summary(self, summary: RunSummary) -> None:
        """Take the stored summary of a run that has ended, to spare working it out again."""
        self._uncompared = self.summary = summary

    def make_finder(self, end: float | None = None) -> PathFinder:
        """The path ends at *end*, by default the run's end or the present."""
        run = self._uncompared
        end = end or run.ended_at or self._now
        return PathFinder(self.dependencies, run.started_at, end, self._find_release)

    def _find_release(self, pool: str, after: float, until: float) -> float | None:
        ended_at = attempts.c.ended_at
        select = sa.select(sa.func.max(ended_at)).where(ended_at > after, ended_at <= until)
        where = attempts.c.pool == pool, attempts.c.install == self.record.name.install
        at: float | None = self._connection.scalar(select.where(*where))
        return at


def load_contexts(connection: sa.Connection, records: Sequence[RunRecord]) -> list[Context]:
    """Return for each run what Airflow told one of its first attempts."""
    keys = [
        next((one.key for one in record.attempts if one.run_started_at), b"") for record in records
    ]
    found = load_summaries(connection, list(filter(None, keys)))
    return [found[key].context if key in found else Context() for key in keys]


def load_run(
    connection: sa.Connection, name: RunName, now: float, execution: int | None = None
) -> LoadedRun | None:
    """Return one execution of a run, by default its latest."""
    records = stored.load_records(connection, name)
    record = next((one for one in reversed(records) if execution in (None, one.execution)), None)
    return record and LoadedRun(connection, record, now)


def find_run_name(
    connection: sa.Connection, install: str | None, dag_id: str, run_id: str | None
) -> RunName:
    """Return the run that a user means: the latest to start that fits. Raise if there is none."""

    def select(table: sa.Table, *names: str) -> sa.Select[Any]:
        given = {"install": install, "dag_id": dag_id, "run_id": run_id}
        wanted = {name: given[name] for name in ("install", *names) if given[name] is not None}
        return sa.select(*table.c[RunName._fields]).filter_by(**wanted)

    # A queued run has nothing to explain. One that has only just started has no summary yet.
    latest = select(runs, "dag_id", "run_id").order_by(
        runs.c.state == "queued", runs.c.started_at.desc()
    )
    for query in (latest, select(due_runs, "dag_id", "run_id").order_by(due_runs.c.due_at.desc())):
        if row := connection.execute(query.limit(1)).first():
            return RunName._make(row)
    if connection.execute(select(runs, "dag_id").limit(1)).first():
        raise InvalidRequest(
            f"the ledger has runs of the DAG {dag_id!r}, but none named {run_id!r}"
        )
    whose = f" in install {install}" if install else ""
    raise InvalidRequest(f"the ledger has no run of the DAG {dag_id!r}{whose}")
