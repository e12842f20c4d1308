"""Every query on Airflow's tables, and all that is known of how its versions differ.

No query joins, and each names its rows by an index's leading columns, so that its plan is plain
whatever the statistics say.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from podlight.exporter.sources.databases.session import Row, Session
from podlight.model.errors import PodlightError
from podlight.model.trace import parse_traceparent

MAX_ROWS = 200_000
WAITING_STATES = ("scheduled", "queued", "deferred", "up_for_retry", "up_for_reschedule")
_MAX_REQUESTS = 2000
_KEYS_PER_QUERY = 100
_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

RunKey = tuple[str, str]


class DagRun(NamedTuple):
    """A row of `dag_run`. Times are Unix seconds."""

    id: int
    dag_id: str
    run_id: str
    state: str
    run_type: str
    logical_date: float | None
    data_interval: tuple[float, float] | None
    run_after: float | None
    queued_at: float | None
    started_at: float | None
    ended_at: float | None
    traceparent: str
    cleared: bool

    @property
    def key(self) -> RunKey:
        return self.dag_id, self.run_id


def to_seconds(time: datetime | None) -> float | None:
    """MySQL's times come without their zone, which the session has set to UTC."""
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() if time else None


class Tables:
    """Make one for each poll, within its snapshot: Airflow may have been upgraded since."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._dag = session.list_columns("dag")
        self._task = session.list_columns("task_instance")
        self._airflow3 = "is_stale" in self._dag
        self.has_regions = "region_id" in self._task
        """3.4 keeps a row for each try, and places it by region instead of by `map_index`."""
        self._logical_date = "logical_date" if self._airflow3 else "execution_date"
        (row,) = session.query(
            "SELECT CURRENT_TIMESTAMP(6) AS now, (SELECT max(id) FROM dag_run) AS run, "
            "(SELECT max(id) FROM log) AS event"
        )
        self.now = to_seconds(row["now"]) or 0
        self.last_run_id: int = row["run"] or 0
        self.last_event_id: int = row["event"] or 0

    def list_open_runs(self) -> list[DagRun]:
        # PostgreSQL has a partial index for each of these states, and none for both.
        return [run for state in ("queued", "running") for run in self._runs("state = %s", [state])]

    def list_runs_after(self, run_id: int, count: int) -> list[DagRun]:
        return self._runs("id > %s ORDER BY id", [run_id], count)

    def find_runs(self, keys: Iterable[RunKey]) -> list[DagRun]:
        return [run for test in _match(("dag_id", "run_id"), keys) for run in self._runs(*test)]

    def list_latest_scheduled_runs(self, dag_id: str) -> list[DagRun]:
        where = f"dag_id = %s AND {self._logical_date} IS NOT NULL AND run_type = 'scheduled'"
        return self._runs(f"{where} ORDER BY {self._logical_date} DESC", [dag_id], 2)

    def find_last_success(self, dag_id: str) -> float | None:
        """It reads all of one DAG's successful runs, as Airflow has no index on their ends."""
        sql = "SELECT max(end_date) AS last FROM dag_run WHERE dag_id = %s AND state = 'success'"
        return to_seconds(self._select(sql, [dag_id])[0]["last"])

    def list_events_after(self, event_id: int, count: int) -> list[Row]:
        sql = "SELECT id, dag_id, run_id FROM log WHERE id > %s ORDER BY id"
        return self._select(sql, [event_id], count)

    def list_tasks(self, runs: Iterable[RunKey], since: float | None) -> list[Row]:
        """The rows of these runs that changed after *since*, other than by a heartbeat."""
        columns = self._task_columns("id")
        if self.has_regions:
            columns += ", region_id, working_set"
        elif self._airflow3:
            columns += ", context_carrier"
        changed, times = "", []
        if since is not None:
            changed = (
                " AND updated_at > %s"
                " AND (state IS NULL OR state <> 'running' OR start_date > %s"
                " OR next_method IS NOT NULL)"
            )
            times = [datetime.fromtimestamp(since, UTC)] * 2
        sql = f"SELECT {columns} FROM task_instance WHERE try_number > 0 AND "
        return [
            row
            for where, values in _match(("dag_id", "run_id"), runs)
            for row in self._select(sql + where + changed, values + times)
        ]

    def list_earlier_tries(self, tasks: Iterable[tuple[str, str, str]]) -> list[Row]:
        """Before 3.4, for these DAG, task and run ids."""
        sql = f"SELECT {self._task_columns('task_instance_id')} FROM task_instance_history WHERE "
        return self._select_each(sql, ("dag_id", "task_id", "run_id"), tasks)

    def list_lost_heartbeats(self, tasks: Iterable[tuple[str, str, str]]) -> list[Row]:
        ti_id = "task_instance_id" if self.has_regions else "NULL"
        sql = (
            f"SELECT dag_id, task_id, run_id, map_index, try_number, {ti_id} AS ti_id "
            "FROM log WHERE event = 'heartbeat timeout' AND "
        )
        return self._select_each(sql, ("dag_id", "task_id", "run_id"), tasks)

    def list_requests(self, events: Sequence[str], since: float) -> list[Row]:
        """Users' requests of these kinds, newest first. A task's own events have a try number."""
        sql = (
            "SELECT dttm, event, dag_id, task_id, run_id, extra FROM log WHERE dttm > %s "
            f"AND try_number IS NULL AND event IN ({', '.join(['%s'] * len(events))}) "
            "ORDER BY dttm DESC"
        )
        return self._select(sql, [datetime.fromtimestamp(since, UTC), *events], _MAX_REQUESTS)

    def check_access(self) -> None:
        """Raise `PodlightError` unless the account may read every table that a poll needs."""
        earlier = "dynamic_region" if self.has_regions else "task_instance_history"
        for table in ("dag", "task_instance", earlier, "job", "slot_pool", "import_error"):
            self._select(f"SELECT 1 FROM {table}", count=1)

    def list_regions(self, runs: Iterable[RunKey]) -> list[Row]:
        sql = (
            "SELECT id, node_id, parent_region_id, parent_region_index, forked_from_region_id "
            "FROM dynamic_region WHERE "
        )
        return self._select_each(sql, ("dag_id", "run_id"), runs)

    def count_open_tasks(self) -> list[Row]:
        """By state, DAG and pool."""
        scheduled = "scheduled_dttm" if self._airflow3 else "updated_at"
        states = ("running", *WAITING_STATES)
        return self._select(
            "SELECT state, dag_id, pool, count(*) AS tasks, sum(pool_slots) AS slots, "
            f"min(coalesce(CASE state WHEN 'scheduled' THEN {scheduled} "
            "WHEN 'queued' THEN queued_dttm END, updated_at)) AS since FROM task_instance "
            f"WHERE state IN ({', '.join(['%s'] * len(states))}) "
            # Written so that no index on `working_set`, which nearly every row has, can serve it.
            f"{'AND coalesce(working_set, false)' if self.has_regions else ''} "
            "GROUP BY state, dag_id, pool",
            states,
        )

    def list_dags(self) -> list[Row]:
        """Those whose file still exists."""
        paused = "is_paused OR is_draining" if "is_draining" in self._dag else "is_paused"
        gated = "timetable_asset_gated" if "timetable_asset_gated" in self._dag else "false"
        return self._select(
            f"SELECT dag_id, {paused} AS paused, {gated} AS waits_for_assets, max_active_runs, "
            "next_dagrun, next_dagrun_create_after FROM dag "
            f"WHERE {'NOT is_stale' if self._airflow3 else 'is_active'} ORDER BY dag_id"
        )

    def list_pools(self) -> list[Row]:
        return self._select("SELECT pool, slots, include_deferred FROM slot_pool")

    def read_health(self) -> Row:
        return self._select(
            "SELECT (SELECT count(*) FROM import_error) AS import_errors, "
            "(SELECT max(latest_heartbeat) FROM job WHERE job_type = 'SchedulerJob') AS heartbeat"
        )[0]

    def _task_columns(self, id_column: str) -> str:
        return (
            "dag_id, task_id, run_id, try_number, state, max_tries, queue, pool, operator, "
            "queued_dttm, start_date, end_date, "
            f"{'region_index' if self.has_regions else 'map_index'} AS place, "
            f"{'scheduled_dttm' if self._airflow3 else 'NULL'} AS scheduled_dttm, "
            f"{id_column if self._airflow3 else 'NULL'} AS ti_id"
        )

    def _runs(self, where: str, values: Sequence[Any], count: int | None = None) -> list[DagRun]:
        added = "run_after, context_carrier"
        if not self._airflow3:
            added = (
                "CASE WHEN run_type IN ('scheduled', 'backfill') THEN data_interval_end "
                "ELSE queued_at END AS run_after, NULL AS context_carrier"
            )
        sql = (
            f"SELECT id, dag_id, run_id, state, run_type, {self._logical_date} AS logical_date, "
            "data_interval_start, data_interval_end, queued_at, start_date, end_date, "
            f"clear_number, {added} FROM dag_run WHERE {where}"
        )
        return [_read_run(row) for row in self._select(sql, values, count)]

    def _select_each(
        self, sql: str, columns: Sequence[str], keys: Iterable[tuple[str, ...]]
    ) -> list[Row]:
        tests = _match(columns, keys)
        return [row for where, values in tests for row in self._select(sql + where, values)]

    def _select(
        self, sql: str, values: Sequence[Any] | None = None, count: int | None = None
    ) -> list[Row]:
        rows = self._session.query(f"{sql} LIMIT {count or MAX_ROWS + 1}", values)
        if len(rows) > MAX_ROWS:
            raise PodlightError(f"one query found more than {MAX_ROWS:,} rows, which is the limit")
        return rows


def find_untraced(runs: Mapping[RunKey, DagRun], tasks: Iterable[Row]) -> Iterator[DagRun]:
    """Those of *runs* that are marked as sampled while Airflow's tracing is off, less the mark.

    3.2 marks every run. Only a task that carries the run's own span tells that none is recorded.
    """
    for key, row in {(row["dag_id"], row["run_id"]): row for row in tasks}.items():
        run = runs[key]
        span = parse_traceparent(run.traceparent)
        if span and span.sampled and _read_traceparent(row) == run.traceparent:
            yield run._replace(traceparent=span._replace(sampled=False).traceparent())


def _read_traceparent(row: Row) -> str:
    carried = _TRACEPARENT.search(str(row.get("context_carrier")))
    return carried[0] if carried else ""


def _match(
    columns: Sequence[str], keys: Iterable[tuple[str, ...]]
) -> Iterator[tuple[str, list[Any]]]:
    """Conditions that together select the rows with these keys, each with its values."""
    ordered = sorted(set(keys))
    one = " AND ".join(f"{column} = %s" for column in columns)
    for start in range(0, len(ordered), _KEYS_PER_QUERY):
        some = ordered[start : start + _KEYS_PER_QUERY]
        yield f"({' OR '.join([one] * len(some))})", [part for key in some for part in key]


def _read_run(row: Row) -> DagRun:
    start, end = to_seconds(row["data_interval_start"]), to_seconds(row["data_interval_end"])
    return DagRun(
        row["id"],
        row["dag_id"],
        row["run_id"],
        row["state"],
        row["run_type"],
        to_seconds(row["logical_date"]),
        None if start is None or end is None else (start, end),
        to_seconds(row["run_after"]),
        to_seconds(row["queued_at"]),
        to_seconds(row["start_date"]),
        to_seconds(row["end_date"]),
        _read_traceparent(row),
        bool(row["clear_number"]),
    )
