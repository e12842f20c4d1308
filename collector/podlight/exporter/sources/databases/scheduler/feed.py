"""Follows what changes in Airflow's runs and tasks, though it indexes no time of change.

Open runs are found by their state, new ones by their id, and old ones that were cleared by the
event log's id. Only those runs' tasks are read.
"""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from podlight.exporter.sources.databases.scheduler.attempts import (
    find_max_tries,
    format_id,
    read_attempts,
)
from podlight.exporter.sources.databases.scheduler.interventions import add_interventions
from podlight.exporter.sources.databases.scheduler.tables import (
    DagRun,
    RunKey,
    Tables,
    find_untraced,
)
from podlight.exporter.sources.databases.session import Row
from podlight.model.attempt import AttemptId
from podlight.model.errors import PodlightError
from podlight.model.facts.run import RunRow
from podlight.model.facts.scheduler import Scheduled
from podlight.model.states import FINAL_STATES

VERSION = 1
RUNS_PER_POLL = 200
EVENTS_PER_POLL = 5000
ROW_LAG_SECONDS = 10
"""How long after its `updated_at` a row may be committed. A later one waits for its run's end."""
RUN_LAG_SECONDS = 600
"""The same for a run's end, with room for a scheduler whose clock is wrong."""
RESEND_SECONDS = 86400
"""Open attempts are reported again this often, so that the ledger does not abandon them."""
_ID_COLUMNS = ("dag_id", "task_id", "run_id", "map_index", "try_number")


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """How far a feed has come. It is stored with the facts and counts that it stands for."""

    version: int = VERSION
    began_at: float
    """What ended before the first poll is history, and is not reported."""
    polled_at: float
    run_id: int
    event_id: int
    open: tuple[RunKey, ...] = ()
    finished: dict[int, float] = {}
    """The end of each run that was counted lately."""


class Changes(NamedTuple):
    """What one poll found."""

    cursor: Cursor
    attempts: list[tuple[AttemptId, Scheduled]]
    open_runs: list[DagRun]
    finished_runs: list[DagRun]
    """Each is given once."""
    behind: bool
    """There is more to read at once."""
    deleted_runs: set[RunKey]
    """Open runs that were deleted before this feed had read their attempts."""
    run_rows: list[RunRow]
    """The runs that are new, have changed or were deleted, and once a day all that are open."""


def decode_cursor(stored: bytes) -> Cursor:
    if msgspec.json.decode(stored)["version"] > VERSION:
        raise PodlightError("the ledger's place in this database was written by a newer Podlight")
    return msgspec.json.decode(stored, type=Cursor)


class Feed:
    """Call `read`, store what it gives, then `advance`. Without that, `read` gives it again."""

    def __init__(self, cursor: Cursor | None) -> None:
        self._cursor = cursor
        # For each running run, its attempts as last given. Of those that have ended, a hash.
        self._given: dict[RunKey, dict[AttemptId, Scheduled | int]] = {}
        self._run_ids: dict[RunKey, int] = {}
        self._open_runs: set[DagRun] = set()

    def read(self, tables: Tables) -> Changes:
        now = tables.now
        old = self._cursor or Cursor(
            began_at=now, polled_at=now, run_id=tables.last_run_id, event_id=tables.last_event_id
        )
        open_runs = tables.list_open_runs()
        # The ids start again in a database that was reset.
        run_id = min(old.run_id, tables.last_run_id)
        new_runs = tables.list_runs_after(run_id, RUNS_PER_POLL)
        event_id = min(old.event_id, tables.last_event_id)
        events = tables.list_events_after(event_id, EVENTS_PER_POLL)
        behind = len(new_runs) == RUNS_PER_POLL or len(events) == EVENTS_PER_POLL

        runs = {run.key: run for run in (*open_runs, *new_runs)}
        touched = {(event["dag_id"], event["run_id"]) for event in events}
        was_open = set(old.open)
        wanted = (key for key in (touched | was_open) - runs.keys() if all(key))
        runs.update((run.key, run) for run in tables.find_runs(wanted))
        finished = [run for run in runs.values() if _is_new_end(run, old, run.key in was_open)]

        # A run that was deleted and made again between two polls has a new id.
        remade = {key for key, was in self._run_ids.items() if key in runs and runs[key].id != was}
        whole = remade | {run.key for run in finished}
        whole.update(r.key for r in open_runs if r.state == "running" and r.key not in self._given)
        partly = (touched | self._given.keys()) & runs.keys() - whole
        rows = tables.list_tasks(whole, None)
        rows += tables.list_tasks(partly, old.polled_at - ROW_LAG_SECONDS)
        runs |= {run.key: run for run in find_untraced(runs, rows)}
        regions = _list_regions(tables, rows)
        found = _list_attempts(tables, runs, rows, regions)
        deleted = self._given.keys() - runs.keys()

        polled_at = old.polled_at if behind else now
        ends = {**old.finished, **{run.id: run.ended_at or 0 for run in finished}}
        cursor = Cursor(
            began_at=old.began_at,
            polled_at=polled_at,
            run_id=new_runs[-1].id if new_runs else run_id,
            event_id=events[-1]["id"] if events else event_id,
            open=tuple(run.key for run in open_runs),
            finished={run: end for run, end in ends.items() if end > polled_at - RUN_LAG_SECONDS},
        )
        attempts = self._find_vanished(found, (whole | deleted) - remade, now)
        for key in remade:
            attempts += self._find_vanished({}, [key], runs[key].queued_at or now)
        news = _mark_lost_heartbeats(tables, self._select_news(found, old))
        attempts += add_interventions(tables, news, lambda: find_max_tries(rows, regions))
        if resends := now // RESEND_SECONDS > old.polled_at // RESEND_SECONDS:
            attempts += self._list_open(self._given.keys() - whole - deleted, dict(attempts))
        ended_runs = [runs[run.key] for run in finished]
        unread = was_open - runs.keys() - deleted
        changed = (run for run in open_runs if resends or run not in self._open_runs)
        run_rows = [_describe_run(run) for run in (*changed, *ended_runs)]
        run_rows += (
            RunRow(dag_id=dag_id, run_id=run_id, state="removed", ended_at=now)
            for dag_id, run_id in was_open - runs.keys()
        )
        return Changes(cursor, attempts, open_runs, ended_runs, behind, unread, run_rows)

    def advance(self, changes: Changes) -> None:
        self._cursor, self._open_runs = changes.cursor, set(changes.open_runs)
        self._run_ids = {run.key: run.id for run in changes.open_runs if run.state == "running"}
        self._given = {key: self._given.get(key, {}) for key in self._run_ids}
        for attempt, row in changes.attempts:
            if (given := self._given.get((attempt.dag_id, attempt.run_id))) is not None:
                if row.state not in FINAL_STATES:
                    given[attempt] = row
                else:
                    given[attempt] = _hash_row(row)

    def _select_news(
        self, found: Mapping[AttemptId, Scheduled], cursor: Cursor
    ) -> list[tuple[AttemptId, Scheduled]]:
        news = []
        for attempt, row in found.items():
            given = self._given.get((attempt.dag_id, attempt.run_id), {}).get(attempt)
            if given not in (row, _hash_row(row)) and (given or not _is_history(row, cursor)):
                news.append((attempt, row))
        return news

    def _find_vanished(
        self, found: Mapping[AttemptId, Scheduled], runs: Iterable[RunKey], now: float
    ) -> list[tuple[AttemptId, Scheduled]]:
        """Open attempts of which Airflow has kept nothing, among those of runs read in whole."""
        vanished = self._list_open(runs, found)
        return [(attempt, replace(row, state="removed", ended_at=now)) for attempt, row in vanished]

    def _list_open(
        self, runs: Iterable[RunKey], excepted: Container[AttemptId]
    ) -> list[tuple[AttemptId, Scheduled]]:
        return [
            (attempt, row)
            for run in runs
            for attempt, row in self._given.get(run, {}).items()
            if isinstance(row, Scheduled) and attempt not in excepted
        ]


def _describe_run(run: DagRun) -> RunRow:
    """A run that was cleared keeps its old end until it has a new one."""
    row = RunRow(**{name: getattr(run, name) for name in RunRow.__struct_fields__})
    return row if run.state in ("success", "failed") else replace(row, ended_at=None)


def _hash_row(row: Scheduled) -> int:
    """Hash what the attempt's own row says, without what the event log has added."""
    return hash(replace(row, heartbeat_lost=False, intervention=""))


def _is_new_end(run: DagRun, cursor: Cursor, was_open: bool) -> bool:
    if run.state not in ("success", "failed"):
        return False
    floor = max(cursor.began_at, cursor.polled_at - RUN_LAG_SECONDS)
    return was_open or floor < (run.ended_at or 0) != cursor.finished.get(run.id)


def _is_history(row: Scheduled, cursor: Cursor) -> bool:
    """A cleared run brings its old tries along, which the ledger may have forgotten by now."""
    floor = min(cursor.polled_at, row.run_started_at or cursor.polled_at) - RUN_LAG_SECONDS
    return row.ended_at is not None and row.ended_at < max(floor, cursor.began_at)


def _list_regions(tables: Tables, rows: list[Row]) -> list[Row]:
    placed = ((row["dag_id"], row["run_id"]) for row in rows if row["place"] >= 0)
    return tables.list_regions(placed) if tables.has_regions else []


def _list_attempts(
    tables: Tables, runs: Mapping[RunKey, DagRun], rows: list[Row], regions: list[Row]
) -> dict[AttemptId, Scheduled]:
    present = {key: runs[key] for key in {(row["dag_id"], row["run_id"]) for row in rows}}
    if tables.has_regions:
        return dict(read_attempts(rows, (), regions, present))
    earlier = tables.list_earlier_tries(
        (row["dag_id"], row["task_id"], row["run_id"])
        for row in rows
        if row["try_number"] > 1 or row["state"] not in ("scheduled", "queued", "running")
    )
    return dict(read_attempts(rows, earlier, (), present))


def _mark_lost_heartbeats(
    tables: Tables, attempts: list[tuple[AttemptId, Scheduled]]
) -> list[tuple[AttemptId, Scheduled]]:
    events = tables.list_lost_heartbeats(
        (attempt.dag_id, attempt.task_id, attempt.run_id)
        for attempt, row in attempts
        if FINAL_STATES.get(row.state) == "failed"
    )
    lost = {
        format_id(event["ti_id"]) or AttemptId(*(event[name] for name in _ID_COLUMNS))
        for event in events
    }
    return [
        (attempt, replace(row, heartbeat_lost=True) if {attempt, row.ti_id} & lost else row)
        for attempt, row in attempts
    ]
