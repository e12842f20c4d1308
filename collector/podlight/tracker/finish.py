"""Estimates a run's finish from the ledger, and gives it with the run's deadlines."""

from collections import defaultdict

import msgspec
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.deadlines import DeadlineStatus, RunForecast, describe_finish
from podlight.ledger.deadlines import deadlines
from podlight.ledger.runs import list_earlier_successes
from podlight.ledger.task_runs import task_runs
from podlight.model.finish import PastRun, TaskEstimate, estimate_run, estimate_tasks
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.record import RunSummary
from podlight.model.runs.summary import MIN_USUAL_RUNS

WHOLE_RUN = ""
"""Stands for the run itself where a task's id is expected."""
_MAX_PAST_ROWS = 20_000
"""A large DAG is estimated from fewer runs, to load about this many rows."""

decode_status = msgspec.msgpack.Decoder(DeadlineStatus).decode


def find_due_time(run: RunSummary) -> float:
    """Return when the run could first have started."""
    backfill = run.run_type == "backfill"
    return run.started_at if backfill else min(run.run_after or run.started_at, run.started_at)


def load_past_runs(connection: sa.Connection, run: RunSummary, tasks: list[str]) -> list[PastRun]:
    """Return the DAG's successes before *run*, oldest first."""
    earlier = list_earlier_successes(connection, run)[: max(_MAX_PAST_ROWS // len(tasks), 5)]
    c = task_runs.c
    select = sa.select(c.run_id, c.task_id, c.began_at, c.ended_at).where(
        c.install == run.install,
        c.dag_id == run.dag_id,
        c.task_id.in_(tasks),
        c.run_id.in_([one.run_id for one in earlier]),
    )
    times: defaultdict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for run_id, task_id, began_at, ended_at in connection.execute(select):
        times[run_id][task_id] = began_at, ended_at
    return [
        PastRun(find_due_time(one), one.started_at, times[one.run_id])
        for one in reversed(earlier)
        if one.run_id in times
    ]


def estimate_ends(
    connection: sa.Connection,
    settings: Settings,
    run: RunSummary,
    dependencies: RunDependencies,
    now: float,
) -> tuple[dict[str, TaskEstimate], bool]:
    """Return the estimates by task and for `WHOLE_RUN`, and whether enough history is behind them.

    Without the DAG's graph there is only the run's, from its usual duration.
    """
    started_at = now if run.state == "queued" else run.started_at
    if not (graph := dependencies.graph):
        end = max(started_at + (run.usual_seconds or 0), now)
        return {WHOLE_RUN: TaskEstimate(end, False, False)}, run.usual_seconds is not None
    past, zone = load_past_runs(connection, run, list(graph)), settings.tracker.load_zone()
    tasks = estimate_tasks(dependencies, past, started_at, find_due_time(run), now, zone)
    return {**tasks, WHOLE_RUN: estimate_run(graph, tasks)}, len(past) >= MIN_USUAL_RUNS


def forecast_run(
    connection: sa.Connection,
    settings: Settings,
    run: RunSummary,
    dependencies: RunDependencies,
    now: float,
) -> RunForecast:
    finishes_at, sentences = None, []
    if run.ended_at is None:
        ends, founded = estimate_ends(connection, settings, run, dependencies, now)
        if founded and not ends[WHOLE_RUN].ended:
            finishes_at = max(ends[WHOLE_RUN].ends_at, now)
            sentences.append(describe_finish(finishes_at, now, settings.tracker.load_zone()))
    select = sa.select(deadlines.c.status).filter_by(**run.name._asdict())
    stored = connection.scalars(select.order_by(deadlines.c.due_at).limit(20))
    own = tuple(one for one in map(decode_status, stored) if one.due_at >= find_due_time(run))
    sentences += [one.text for one in own]
    return RunForecast(finishes_at=finishes_at, deadlines=own, sentences=tuple(sentences))
