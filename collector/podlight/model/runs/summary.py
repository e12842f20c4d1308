"""Decides when a run started, whether and how it ended, and how it compares with earlier runs."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from podlight.model.facts.run import RunRow
from podlight.model.runs.dependencies import Instance, Resolution, RunDependencies
from podlight.model.runs.graph import list_final_tasks
from podlight.model.runs.record import RunRecord, RunState, RunSummary
from podlight.model.summary import Context, Summary

QUIET_SECONDS = 600
"""Without the metadata database, a run that may have nothing left to do ends after this long."""
ABANDONED_SECONDS = 86400
"""The same for a run that has a task or a retry left, which may be waiting for a slot."""

MIN_USUAL_RUNS = 3
MAX_USUAL_RUNS = 9
HISTORY_RUNS = 35
"""So many earlier successes hold several of the same weekday, if the DAG runs daily."""
MIN_LATE_SECONDS = 10
_MIN_LATE_SHARE = 0.2
_LATE_DEVIATIONS = 4.5
"""Median absolute deviations: about three standard deviations."""
_DAY, _WEEK = 86400, 7 * 86400
_ROW_SECONDS = 2 * _DAY
"""An open run's row is reported daily, so an older report no longer holds."""
_ENDS: dict[str, RunState] = {"success": "success", "failed": "failed"}


class RunProgress(NamedTuple):
    """A run's summary, and when that changes if no fact comes first."""

    summary: RunSummary
    due_at: float | None


def resolve_run(dependencies: RunDependencies) -> dict[Instance, Resolution]:
    """Return the present state of every instance of the run."""
    listed = [one for name in dependencies.graph for one in dependencies.list_instances(name)]
    return dependencies.resolve([*dependencies.tries, *listed])


def summarize_run(
    record: RunRecord, dependencies: RunDependencies, context: Context | RunSummary, now: float
) -> RunProgress:
    """Airflow's own row decides, if it was read. *context* gives the run's type, dates and tags."""
    attempts = record.attempts
    rows = [(at, body) for at, _, body in record.facts if isinstance(body, RunRow)]
    # The row that took a deleted run's id was queued before the two could be told apart.
    rows = [(at, one) for at, one in rows if not (record.deleted and one.state == "queued")]
    read_at, row = rows[-1] if rows else (0, None)
    starts = {one.run_started_at for one in attempts} | {row.started_at if row else None}
    first_at = attempts[0].began_at if attempts else record.facts[0].at
    started_at = max(filter(None, starts), default=first_at)
    last_end = max([one.ended_at or 0 for one in attempts], default=0)

    state: RunState
    ended_at = due_at = None
    if row and row.ended_at and row.ended_at >= started_at:
        state, ended_at = _ENDS.get(row.state, "unknown"), row.ended_at
    elif row and not row.ended_at and not record.deleted and read_at + _ROW_SECONDS > now:
        waits = row.state == "queued" and all(one.ended_at for one in attempts)
        state, due_at = "queued" if waits else "running", read_at + _ROW_SECONDS
    elif any(one.ended_at is None for one in attempts) and not record.deleted:
        state = "running"
    else:
        state, quiet_seconds = _infer_state(record, dependencies)
        quiet_since = max(last_end, started_at)
        if quiet_seconds and quiet_since + quiet_seconds > now and not record.deleted:
            state, due_at = "running", quiet_since + quiet_seconds
        else:
            ended_at = quiet_since
    summary = RunSummary(
        install=record.name.install,
        dag_id=record.name.dag_id,
        run_id=record.name.run_id,
        execution=record.execution,
        state=state,
        started_at=started_at,
        ended_at=ended_at,
        duration_seconds=None if ended_at is None else ended_at - started_at,
        cleared=bool(attempts) and (attempts[0].ended_at or started_at) < started_at,
        run_type=(row or context).run_type,
        logical_date=(row or context).logical_date,
        run_after=(row or context).run_after,
        owner=context.owner,
        tags=context.tags,
    )
    return RunProgress(summary, due_at)


def summarize_running(attempt: Summary, old: RunSummary | None) -> RunSummary:
    """Return what one open attempt shows of a run that has not ended before."""
    context, ids = attempt.context, attempt.attempt
    started_at = context.run_started_at or attempt.began_at
    run = old or RunSummary(
        install=attempt.install,
        dag_id=ids.dag_id,
        run_id=ids.run_id,
        state="running",
        started_at=started_at,
    )
    if not context.owner:
        return run
    described = ("run_type", "logical_date", "run_after", "owner", "tags")
    fields = {name: getattr(run, name) or getattr(context, name) for name in described}
    return replace(run, started_at=started_at, **fields)


def _infer_state(record: RunRecord, dependencies: RunDependencies) -> tuple[RunState, float]:
    """Return the state of a run with no open attempt, and how long it must be quiet to have it."""
    graph, found = dependencies.graph, resolve_run(dependencies)
    ready = [task_id for (task_id, _, _), one in found.items() if one.state == "ready"]
    lasts = [tries[-1] for tries in dependencies.tries.values()]
    # A run whose tasks reported no graph has not reported what they skipped either.
    reported = any(isinstance(fact.body, str) for fact in record.facts)
    is_next = reported and not all(graph[one].mapped_by for one in ready)
    if is_next or any(one.will_retry for one in lasts):
        return "unknown", ABANDONED_SECONDS
    final = set(list_final_tasks(graph) or (one.task_id for one in lasts))
    states = {one.state for (task_id, _, _), one in found.items() if task_id in final}
    state: RunState = "failed" if states & {"failed", "upstream_failed"} else "success"
    # A mapped task may have no instances, and a task that was stopped may get another try.
    in_doubt = ready or not graph or any(one.state in ("stopped", "unknown") for one in lasts)
    return state, QUIET_SECONDS if in_doubt else 0


def select_usual_runs(run: RunSummary, earlier: Sequence[RunSummary]) -> Sequence[RunSummary]:
    """Choose among *earlier* successes, newest first, those that show what is usual for *run*.

    They are the latest, unless the runs of the same weekday stand apart from those.
    """
    latest = earlier[:MAX_USUAL_RUNS]
    if len(latest) < MIN_USUAL_RUNS:
        return ()
    weekly = [
        one
        for one in earlier
        if (run.started_at - one.started_at + _DAY / 2) % _WEEK < _DAY
        and run.started_at - one.started_at > _DAY
    ][:MIN_USUAL_RUNS]
    usual = [one.duration_seconds or 0 for one in latest]
    if len(weekly) > 1 and all(find_lateness(one.duration_seconds or 0, usual) for one in weekly):
        return weekly
    return latest


def find_lateness(seconds: float, usual: Sequence[float]) -> float | None:
    """Return by how much *seconds* exceeds the median of *usual*, if it is outside their spread."""
    if not usual:
        return None
    middle = median(usual)
    spread = median([abs(one - middle) for one in usual]) * _LATE_DEVIATIONS
    excess = seconds - middle
    return excess if excess >= max(MIN_LATE_SECONDS, middle * _MIN_LATE_SHARE, spread) else None


def compare_run(run: RunSummary, usual_runs: Sequence[RunSummary], now: float) -> RunSummary:
    """Fill in the usual duration, and how late the run is by its end or by *now*."""
    if not (usual := [one.duration_seconds or 0 for one in usual_runs]):
        return run
    late = find_lateness((run.ended_at or now) - run.started_at, usual)
    timed = run.state not in ("queued", "unknown")
    return replace(run, usual_seconds=median(usual), late_seconds=late if timed else None)
