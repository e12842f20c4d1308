"""The scheduler's metrics, from the rows of one poll. Labels leave out the install."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from podlight.exporter.sources.databases.scheduler.tables import (
    WAITING_STATES,
    DagRun,
    Tables,
    to_seconds,
)
from podlight.exporter.sources.databases.session import Row
from podlight.model.metrics import Sample
from podlight.model.metrics import scheduler as metrics

MAX_DAGS = 2000
WARM_UP_SECONDS = 1
"""What one poll may spend on DAGs that it has not met."""


@dataclass(slots=True)
class DagHistory:
    """A DAG's last success and latest scheduled runs: read once, then kept up by the feed."""

    last_success: float | None = None
    dues: tuple[float, ...] = ()
    """When its two latest scheduled runs were due, oldest first."""
    delay: tuple[float, float] | None = None
    """When its latest scheduled run to start did so, and how late."""

    def add(self, run: DagRun) -> None:
        if run.state == "success" and run.ended_at:
            self.last_success = max(self.last_success or 0, run.ended_at)
        if run.run_type == "scheduled" and run.run_after:
            self.dues = tuple(sorted({*self.dues, run.run_after})[-2:])
            # A cleared run starts again, which is no delay of the scheduler's.
            if run.started_at and not run.cleared:
                delay = run.started_at, max(run.started_at - run.run_after, 0)
                self.delay = max(self.delay or delay, delay)


def update_histories(
    old: dict[str, DagHistory], dag_ids: Iterable[str], runs: Iterable[DagRun], tables: Tables
) -> dict[str, DagHistory]:
    """The histories of *dag_ids*, less those that this poll had no time to read."""
    histories = {}
    deadline = time.monotonic() + WARM_UP_SECONDS
    for dag_id in dag_ids:
        if dag_id in old:
            histories[dag_id] = old[dag_id]
        elif time.monotonic() < deadline:
            histories[dag_id] = history = DagHistory(tables.find_last_success(dag_id))
            for run in tables.list_latest_scheduled_runs(dag_id):
                history.add(run)
    for run in runs:
        if run.dag_id in histories:
            histories[run.dag_id].add(run)
    return histories


def select_dags(dags: Sequence[Row]) -> list[Row]:
    """Those that get series of their own, active ones first."""
    return sorted(dags, key=lambda dag: bool(dag["paused"]))[:MAX_DAGS]


def measure_health(
    health: Row, dags: Sequence[Row], runs: Sequence[DagRun], now: float
) -> Iterator[Sample]:
    if heartbeat := to_seconds(health["heartbeat"]):
        yield metrics.HEARTBEAT_AGE, (), max(now - heartbeat, 0)
    yield metrics.IMPORT_ERRORS, (), health["import_errors"]
    paused = sum(bool(dag["paused"]) for dag in dags)
    yield metrics.DAGS, ("paused",), paused
    yield metrics.DAGS, ("active",), len(dags) - paused
    yield metrics.DAGS_LEFT_OUT, (), max(len(dags) - MAX_DAGS, 0)
    for state in ("queued", "running"):
        yield metrics.OPEN_RUNS, (state,), sum(run.state == state for run in runs)


def measure_waiting(groups: Sequence[Row], dags: Iterable[Row], now: float) -> Iterator[Sample]:
    """A paused DAG's tasks wait for a person, not for the scheduler, and are left out."""
    active = {dag["dag_id"] for dag in dags if not dag["paused"]}
    for state in WAITING_STATES:
        some = [group for group in groups if group["state"] == state and group["dag_id"] in active]
        oldest = min((to_seconds(group["since"]) or now for group in some), default=now)
        yield metrics.WAITING_TASKS, (state,), sum(group["tasks"] for group in some)
        yield metrics.OLDEST_WAITING, (state,), max(now - oldest, 0)


def measure_pools(pools: Iterable[Row], groups: Iterable[Row]) -> Iterator[Sample]:
    slots: Counter[tuple[str, str]] = Counter()
    for group in groups:
        slots[group["pool"], group["state"]] += int(group["slots"])
    for pool in pools:
        name = pool["pool"]
        deferred = slots[name, "deferred"] if pool["include_deferred"] else 0
        if pool["slots"] is not None and pool["slots"] >= 0:
            yield metrics.POOL_SLOTS, (name,), pool["slots"]
        yield metrics.POOL_USED, (name,), slots[name, "running"] + slots[name, "queued"] + deferred
        yield metrics.POOL_WAITING, (name,), slots[name, "scheduled"]


def measure_dags(
    dags: Iterable[Row],
    histories: Mapping[str, DagHistory],
    open_runs: Iterable[DagRun],
    now: float,
) -> Iterator[Sample]:
    by_dag = defaultdict(list)
    for run in open_runs:
        by_dag[run.dag_id].append(run)
    for dag in dags:
        labels = (dag_id := dag["dag_id"],)
        history = histories.get(dag_id) or DagHistory()
        if history.last_success:
            yield metrics.DAG_LAST_SUCCESS, labels, history.last_success
        if dag["paused"]:
            yield metrics.DAG_PAUSED, labels, 1
            continue
        if history.delay:
            yield metrics.DAG_SCHEDULE_DELAY, labels, history.delay[1]
        queued = [run for run in by_dag[dag_id] if run.state == "queued"]
        waiting = [
            r.run_after or now for r in queued if r.run_type == "scheduled" and not r.cleared
        ]
        due, missing = _find_uncreated(dag, history, len(by_dag[dag_id]), now)
        if due is not None or waiting:
            yield metrics.DAG_OVERDUE, labels, now - min(now, due or now, *waiting)
        backfill = sum(run.run_type == "backfill" for run in queued)
        for kind, count in (("catchup", len(waiting) + missing), ("backfill", backfill)):
            if count:
                yield metrics.DAG_BACKLOG, (dag_id, kind), count


def _find_uncreated(
    dag: Row, history: DagHistory, open_runs: int, now: float
) -> tuple[float | None, int]:
    """When the first run that Airflow has yet to create is due, and about how many are by now."""
    due, dues = to_seconds(dag["next_dagrun_create_after"]), history.dues
    if dag["waits_for_assets"]:
        return None, 0
    if due is None or (dues and due <= dues[-1]):
        # At a DAG's limit of open runs, Airflow may erase the next run's time or leave the last's.
        at_limit = dag["next_dagrun"] and open_runs >= (dag["max_active_runs"] or 0)
        if not at_limit or len(dues) < 2:
            return None, 0
        due = 2 * dues[1] - dues[0]
    if due > now:
        return due, 0
    return due, 1 + (int((now - due) / (due - dues[-1])) if dues else 0)
