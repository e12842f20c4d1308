"""Puts together the history of a task or a DAG, and finds the tasks that slowed most."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.history import MAX_POINTS, History, HistoryPoint, SlowedTask
from podlight.ledger.runs import find_runs, runs
from podlight.ledger.schema import attempts
from podlight.ledger.task_runs import TaskName, TaskRun, load_task_runs, task_runs
from podlight.model.baseline import MIN_RUNS, RECENT_RUNS, SLOW_SECONDS, is_slow
from podlight.model.environment import Difference, list_differences
from podlight.tracker.baselines import estimate_baseline, read_stored_environment
from podlight.tracker.finish import find_due_time
from podlight.tracker.periods import Period
from podlight.tracker.schema import costs, days
from podlight.tracker.scope import Scope, Selection

MAX_SLOWED = 10
_SLOWED_FACTOR = 1.25
_MAX_CANDIDATES = 100
_MAX_DAG_ROWS = 20_000
"""A large DAG's history has fewer runs, to load about this many rows."""
_OF_WHOLE_DAG = ("image", "DAG file", "Airflow version", "Python version")


def find_install(connection: sa.Connection, dag_id: str) -> str:
    """Return the install in which a DAG last ran."""
    select = sa.select(attempts.c.install).filter_by(dag_id=dag_id)
    return connection.scalar(select.order_by(attempts.c.began_at.desc()).limit(1)) or ""


def build_history(connection: sa.Connection, settings: Settings, task: TaskName) -> History:
    """An empty `task_id` asks for the whole DAG."""
    if task.task_id:
        earlier = load_task_runs(connection, task, float("inf"), MAX_POINTS + RECENT_RUNS)
        changes = {new.run_id: _compare_runs(old, new) for old, new in pairwise(earlier)}
    else:
        earlier, changes = _load_dag_runs(connection, task)
    first, zone = max(len(earlier) - MAX_POINTS, 0), settings.tracker.load_zone()
    amounts = _sum_costs(connection, task, [run.run_id for run in earlier[first:]])
    points = []
    for place, run in enumerate(earlier[first:], first):
        before = earlier[max(place - MAX_POINTS, 0) : place]
        baseline = estimate_baseline(before, run.scheduled_for, zone)
        slow = bool(baseline and is_slow(run.longest_seconds, baseline.duration))
        points.append(
            HistoryPoint(
                run_id=run.run_id,
                began_at=run.began_at,
                seconds=run.seconds,
                peak_memory_bytes=run.peak_memory_bytes,
                cpu_seconds=run.cpu_seconds,
                cost=amounts.get(run.run_id),
                attempts=run.attempts,
                baseline=baseline,
                slow=run.slow if run.attempt else slow,
                changes=changes.get(run.run_id, ()),
            )
        )
    return History(**task._asdict(), points=points, currency=settings.tracker.prices.currency)


def _compare_runs(old: TaskRun, new: TaskRun) -> tuple[Difference, ...]:
    if old.environment == new.environment:
        return ()
    before, after = map(read_stored_environment, (old, new))
    return tuple(list_differences(before, after)) if before and after else ()


def _load_dag_runs(
    connection: sa.Connection, dag: TaskName
) -> tuple[list[TaskRun], dict[str, tuple[Difference, ...]]]:
    """Return the DAG's successes as if each were one task's, and what changed in their tasks."""
    names = {"install": dag.install, "dag_id": dag.dag_id}
    own = [runs.c[name] == value for name, value in names.items()]
    found = find_runs(
        connection, *own, runs.c.state == "success", ~runs.c.cleared, limit=MAX_POINTS
    )
    c = task_runs.c
    tasks = sa.select(sa.func.count(c.task_id.distinct())).filter_by(**names)
    found = found[: max(_MAX_DAG_ROWS // (connection.scalar(tasks) or 1), 10)]
    select = sa.select(c.task_id, *c[TaskRun._fields]).filter_by(**names)
    select = select.where(c.run_id.in_([run.run_id for run in found]))
    parts = defaultdict(list)
    changes: defaultdict[str, dict[str, Difference]] = defaultdict(dict)
    rows = connection.execute(select.order_by(c.task_id, c.ended_at))
    for _, some in groupby(rows, lambda row: row[0]):
        task = [TaskRun._make(row[1:]) for row in some]
        for run in task:
            parts[run.run_id].append(run)
        for old, new in pairwise(task):
            changed = (one for one in _compare_runs(old, new) if one.name in _OF_WHOLE_DAG)
            changes[new.run_id].update({one.name: one for one in changed})
    combined = [
        TaskRun(
            run.run_id,
            int(find_due_time(run)),
            run.started_at,
            run.ended_at or 0,
            1,
            run.duration_seconds or 0,
            run.duration_seconds or 0,
            sum((one.cpu_seconds or 0) * one.attempts for one in parts[run.run_id]) or None,
            max((one.peak_memory_bytes or 0 for one in parts[run.run_id]), default=0) or None,
            False,
            None,
            None,
        )
        for run in reversed(found)
    ]
    return combined, {run_id: tuple(some.values()) for run_id, some in changes.items()}


def _sum_costs(connection: sa.Connection, task: TaskName, run_ids: list[str]) -> dict[str, float]:
    names = {name: value for name, value in task._asdict().items() if value}
    select = sa.select(attempts.c.run_id, sa.func.sum(costs.c.amount)).filter_by(**names)
    select = select.where(attempts.c.run_id.in_(run_ids), costs.c.key == attempts.c.key)
    return dict(connection.execute(select.group_by(attempts.c.run_id)).all())


def list_slowed_tasks(
    connection: sa.Connection, settings: Settings, scope: Scope, period: Period
) -> list[SlowedTask]:
    """Return the tasks whose median in *period* rose most above that of their runs before it."""
    c, task = task_runs.c, task_runs.c[TaskName._fields]
    inside = c.ended_at >= period.since
    rise = sa.func.avg(sa.case((inside, c.seconds))) - sa.func.avg(sa.case((~inside, c.seconds)))
    in_scope = sa.select(*days.c[TaskName._fields]).where(
        days.c.day >= period.since - 86400, *Selection(connection, settings, scope).narrow(days)
    )
    select = (
        sa.select(*task)
        .where(sa.tuple_(*task).in_(in_scope), c.ended_at < period.until)
        .group_by(*task)
        .having(rise >= SLOW_SECONDS / 2)
        .order_by(rise.desc())
        .limit(_MAX_CANDIDATES)
    )
    names = list(map(TaskName._make, connection.execute(select)))
    slowed = _measure_slowing(connection, names, period)
    return sorted(slowed, key=lambda one: one.usual_seconds - one.seconds)[:MAX_SLOWED]


def _measure_slowing(
    connection: sa.Connection, names: Sequence[TaskName], period: Period
) -> Iterator[SlowedTask]:
    for name in names:
        before = load_task_runs(connection, name, period.since, RECENT_RUNS)
        latest = load_task_runs(connection, name, period.until)
        during = [run for run in latest if run.ended_at > period.since]
        if len(before) < MIN_RUNS or not during:
            continue
        usual, seconds = (median(run.seconds for run in some) for some in (before, during))
        if seconds >= max(usual * _SLOWED_FACTOR, usual + SLOW_SECONDS):
            changed = tuple(one.name for one in _compare_runs(before[-1], during[-1]))
            yield SlowedTask(
                **name._asdict(), seconds=seconds, usual_seconds=usual, changed=changed
            )
