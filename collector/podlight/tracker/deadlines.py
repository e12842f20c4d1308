"""Works out from one DAG's runs when its deadlines fall due, and how each stands."""

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.explain.deadlines import (
    MAX_LISTED,
    DeadlineList,
    DeadlineState,
    DeadlineStatus,
    RunOutlook,
    describe_deadline,
)
from podlight.ledger.deadlines import deadlines
from podlight.ledger.runs import find_runs, load_latest_graph, runs
from podlight.model.deadline import DeadlineRule
from podlight.model.finish import TaskEstimate
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.record import RunName, RunRecord, RunSummary
from podlight.model.runs.summary import QUIET_SECONDS, summarize_run
from podlight.model.summary import Context
from podlight.tracker.finish import WHOLE_RUN, decode_status, estimate_ends, find_due_time
from podlight.tracker.periods import go_back, start_day
from podlight.tracker.run_loading import LoadedRun, load_run

MAX_RUNS = 50
"""Only so many of a DAG's runs, the latest, are looked at for one deadline."""
_JUST_ENDED_SECONDS = 300
_OUTLOOKS: tuple[RunOutlook, ...] = ("succeeded", "running", "failed", "not_started")


class _RunStanding(NamedTuple):
    outlook: RunOutlook
    ends_at: float | None = None
    run_id: str = ""


class DeadlineEvaluator:
    """Evaluates the deadlines of one DAG at one moment. Backfills count for none."""

    def __init__(
        self, connection: sa.Connection, settings: Settings, install: str, dag_id: str, now: float
    ) -> None:
        self._connection = connection
        self._settings = settings
        self._install, self._dag_id = install, dag_id
        self._now = now
        self._zone = settings.tracker.load_zone()
        self._maybe_over: dict[str, float] = {}
        """The ends of the runs that will count as successes if no further task starts."""
        self._ends: dict[str, tuple[dict[str, TaskEstimate], bool]] = {}

    def _find_runs(self, *conditions: sa.ColumnElement[bool]) -> list[RunSummary]:
        own = runs.c.install == self._install, runs.c.dag_id == self._dag_id
        # A long backfill must not use up the limit. Airflow reserves this prefix for them.
        regular = ~runs.c.run_id.startswith("backfill__", autoescape=True)
        found = find_runs(self._connection, *own, regular, *conditions, limit=MAX_RUNS)
        return [run for run in found if run.run_type != "backfill"]

    @cached_property
    def _latest(self) -> list[RunSummary]:
        return self._find_runs()

    def list_coming(self, rule: DeadlineRule) -> Iterator[tuple[object, DeadlineStatus]]:
        """Yield the times that *rule* next falls due, each after what tells it from the others."""

        def make(due_at: float, run_id: str = "") -> DeadlineStatus:
            return DeadlineStatus(
                install=self._install,
                dag_id=self._dag_id,
                task_id=rule.task_id,
                kind=rule.kind,
                due_at=due_at,
                run_id=run_id,
            )

        if rule.kind == "by":
            yield (due_at := rule.find_next(self._now, self._zone)), make(due_at)
        elif rule.kind == "within":
            for run in self._latest:
                if (run.ended_at or self._now) > self._now - _JUST_ENDED_SECONDS:
                    start = run.started_at if run.cleared else find_due_time(run)
                    yield (run.run_id, run.execution), make(start + rule.seconds, run.run_id)
        else:
            ends = (self._judge_run(run, rule) for run in self._latest)
            last = next((one for one in ends if one.outlook == "succeeded"), None)
            at = last.ends_at if last else None
            yield at, make((at or self._now) + rule.seconds)

    def evaluate(self, rule: DeadlineRule, old: DeadlineStatus, heard_to: float) -> DeadlineStatus:
        """*heard_to* is the time up to which every success should have been reported."""
        standings = [self._judge_run(run, rule) for run in self._list_deciding(rule, old)]
        if rule.kind == "max_age":
            # What had ended before the last success, that success included, decides nothing.
            after = old.due_at - rule.seconds + 0.001
            standings = [
                s for s in standings if s.outlook != "succeeded" or (s.ends_at or 0) > after
            ]
        best = min(
            standings,
            key=lambda one: (_OUTLOOKS.index(one.outlook), one.ends_at or 0),
            default=_RunStanding("not_started"),
        )
        state: DeadlineState
        if best.outlook == "succeeded":
            state = "met" if (best.ends_at or 0) <= old.due_at else "missed"
        elif self._maybe_over.get(best.run_id, math.inf) <= old.due_at:
            state, best = "pending", best._replace(ends_at=None)
        elif old.due_at < heard_to:
            state = "missed"
        else:
            if best.outlook == "not_started" or (rule.kind, best.outlook) == ("max_age", "failed"):
                best = best._replace(ends_at=self._estimate_new_run(rule, old.due_at))
            # Under a maximum age, a later run may still make up for a failed one.
            failed = best.outlook == "failed" and rule.kind != "max_age"
            state = "at_risk" if failed or (best.ends_at or 0) > old.due_at else "pending"
        status = replace(old, state=state, **best._asdict())
        return replace(status, text=describe_deadline(status, rule, self._now, self._zone))

    def _list_deciding(self, rule: DeadlineRule, status: DeadlineStatus) -> Sequence[RunSummary]:
        if rule.kind == "within":
            return self._find_runs(runs.c.run_id == status.run_id)[:1]
        if rule.kind == "max_age":
            since = status.due_at - rule.seconds
            return [run for run in self._latest if (run.ended_at or self._now) > since]
        zone = rule.find_zone(self._zone)
        since = go_back(status.due_at, timedelta(1), zone)
        found = [run for run in self._latest if since < find_due_time(run) <= status.due_at]
        if not any(run.run_type == "scheduled" for run in self._latest):
            return found
        # A run by hand yesterday afternoon does not stand in for this morning's scheduled one.
        scheduled = (find_due_time(run) for run in found if run.run_type == "scheduled")
        since = min([start_day(status.due_at - 1, zone), *scheduled])
        return [run for run in found if find_due_time(run) >= since]

    def _judge_run(self, run: RunSummary, rule: DeadlineRule) -> _RunStanding:
        if run.ended_at and not rule.task_id:
            if run.state == "success":
                return _RunStanding("succeeded", run.ended_at, run.run_id)
            return _RunStanding("failed", None, run.run_id)
        if run.run_id not in self._ends:
            loaded = load_run(self._connection, run.name, self._now, run.execution)
            self._ends[run.run_id] = self._estimate(loaded) if loaded else ({}, False)
        ends, founded = self._ends[run.run_id]
        found = ends.get(rule.task_id)
        if found and found.ended and not found.failed and (rule.task_id or not run.ended_at):
            return _RunStanding("succeeded", found.ends_at, run.run_id)
        if run.state == "success" and not found:
            return _RunStanding("succeeded", run.ended_at, run.run_id)
        if run.ended_at or (found and found.failed):
            return _RunStanding("failed", None, run.run_id)
        return _RunStanding("running", found.ends_at if found and founded else None, run.run_id)

    def _estimate(self, loaded: LoadedRun) -> tuple[dict[str, TaskEstimate], bool]:
        run, dependencies = loaded.summary, loaded.dependencies
        later = summarize_run(loaded.record, dependencies, Context(), self._now + QUIET_SECONDS)
        if run.ended_at is None and later.summary.state == "success":
            self._maybe_over[run.run_id] = later.summary.ended_at or 0
        return estimate_ends(self._connection, self._settings, run, dependencies, self._now)

    def _estimate_new_run(self, rule: DeadlineRule, due_at: float) -> float | None:
        """Return when a run that started now would get there, if that is anywhere near *due_at*."""
        took = [run.duration_seconds or 0 for run in self._latest if run.state == "success"]
        if not took or self._now + max(took) < due_at:
            return None
        name = RunName(self._install, self._dag_id, "")
        graph = load_latest_graph(self._connection, self._install, self._dag_id)
        run = RunSummary(
            **name._asdict(),
            state="running",
            started_at=self._now,
            usual_seconds=self._latest[0].usual_seconds,
        )
        dependencies = RunDependencies(RunRecord(name, 0, (), graph=graph))
        ends, founded = estimate_ends(
            self._connection, self._settings, run, dependencies, self._now
        )
        found = ends.get(rule.task_id, ends[WHOLE_RUN])
        return found.ends_at if founded else None


def list_deadlines(
    connection: sa.Connection, conditions: Sequence[sa.ColumnElement[bool]]
) -> DeadlineList:
    rank = sa.case({"at_risk": 0, "missed": 1, "pending": 2}, value=deadlines.c.state, else_=3)
    select = sa.select(deadlines.c.status).where(*conditions)
    found = connection.scalars(select.order_by(rank, deadlines.c.due_at.desc()).limit(MAX_LISTED))
    return DeadlineList(list(map(decode_status, found)))
