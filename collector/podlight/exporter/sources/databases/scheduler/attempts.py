"""Decides which of Airflow's task rows are attempts, and which of a row's times are its own."""

from collections.abc import Iterable, Iterator, Mapping
from uuid import UUID

from msgspec.structs import replace

from podlight.exporter.sources.databases.scheduler.tables import DagRun, RunKey, to_seconds
from podlight.exporter.sources.databases.session import Row
from podlight.model.attempt import AttemptId
from podlight.model.facts.scheduler import Scheduled
from podlight.model.states import FINAL_STATES
from podlight.model.trace import derive_run_span, derive_trace_id

_TIMES = ("scheduled_dttm", "queued_dttm", "start_date", "end_date")
_TIMES_SET = {"scheduled": 1, "queued": 2}
_MAX_DEPTH = 1000


def read_attempts(
    current: Iterable[Row],
    earlier: Iterable[Row],
    regions: Iterable[Row],
    runs: Mapping[RunKey, DagRun],
) -> Iterator[tuple[AttemptId, Scheduled]]:
    """The attempts among rows of `task_instance` and of `task_instance_history`."""
    by_id = {region["id"]: region for region in regions}
    # Until it is scheduled again, a current row repeats the try that has gone into the history.
    rows = {_identify(row, by_id): row for row in current}
    restarting = {attempt for attempt, row in rows.items() if row["state"] == "restarting"}
    rows.update((_identify(row, by_id), row) for row in earlier)
    contexts = {key: _describe_run(run) for key, run in runs.items()}
    for attempt, row in rows.items():
        if state := _find_state(row):
            tries = (replace(attempt, try_number=n) for n in range(attempt.try_number - 1, 0, -1))
            before = next(filter(None, map(rows.get, tries)), None)
            scheduled_at, queued_at, started_at, ended_at = _find_times(row, state, before)
            cleared = attempt in restarting or (state == "removed" != row["state"])
            yield (
                attempt,
                replace(
                    contexts[attempt.dag_id, attempt.run_id],
                    state=state,
                    scheduled_at=scheduled_at,
                    queued_at=queued_at,
                    started_at=started_at,
                    ended_at=ended_at,
                    max_tries=row["max_tries"],
                    ti_id=format_id(row["ti_id"]),
                    queue=row["queue"] or "",
                    pool=row["pool"] or "",
                    operator=row["operator"] or "",
                    intervention="cleared" if cleared else "",
                ),
            )


def find_max_tries(rows: Iterable[Row], regions: Iterable[Row]) -> dict[AttemptId, int]:
    """Return the highest `max_tries` among each task instance's rows, under try number 0."""
    by_id = {region["id"]: region for region in regions}
    ordered = sorted(rows, key=lambda row: row["max_tries"] or 0)
    return {replace(_identify(row, by_id), try_number=0): row["max_tries"] or 0 for row in ordered}


def format_id(value: object) -> str:
    """MySQL gives a UUID without its hyphens."""
    return str(value if isinstance(value, UUID) else UUID(str(value))) if value else ""


def _describe_run(run: DagRun) -> Scheduled:
    traceparent = run.traceparent
    if not traceparent and run.started_at:
        root = derive_run_span(derive_trace_id(run.dag_id, run.run_id, run.started_at))
        traceparent = root._replace(sampled=False).traceparent()
    return Scheduled(
        state="",
        run_after=run.run_after,
        run_started_at=run.started_at,
        run_type=run.run_type,
        logical_date=run.logical_date,
        data_interval=run.data_interval,
        traceparent=traceparent,
    )


def _find_state(row: Row) -> str | None:
    """None for a row that is no attempt."""
    state: str | None = row["state"]
    if state in (None, "upstream_failed") or row["try_number"] < 1:
        return None
    if "working_set" not in row:
        return state
    # 3.4 makes the next try's row in advance. An EmptyOperator succeeds without being scheduled.
    tried = row["scheduled_dttm"] or row["queued_dttm"] or state not in FINAL_STATES
    if not tried and (state, row["try_number"]) != ("success", 1):
        return None
    return state if row["working_set"] or state in FINAL_STATES else "removed"


def _find_times(row: Row, state: str, before: Row | None) -> list[float | None]:
    """A row that Airflow uses again keeps the last try's times until it overwrites each."""
    count = _TIMES_SET.get(state, 4 if state in FINAL_STATES else 3)
    floor = to_seconds(before["end_date"] if before else None) or 0
    times = [to_seconds(row[name]) if at < count else None for at, name in enumerate(_TIMES)]
    scheduled, queued, started, ended = (at if at and at > floor else None for at in times)
    if started and queued and queued > started + 1:  # It was resumed. Clocks may differ a little.
        scheduled = queued = None
    return [scheduled, queued, started, ended]


def _identify(row: Row, regions: Mapping[object, Row]) -> AttemptId:
    """In 3.4 a row's place is a map index only in the task's own region; in any other, a pass."""
    region, place = regions.get(row.get("region_id")), row["place"]
    map_index = place if not region or region["node_id"] == row["task_id"] else -1
    passes: list[str] = []
    while region and len(passes) < _MAX_DEPTH:
        if region["node_id"] != row["task_id"]:
            forks = _count_forks(region, regions)
            passes.insert(0, f"{place}.{forks + 1}" if forks else str(place))
        place = region["parent_region_index"]
        region = regions.get(region["parent_region_id"])
    ids = row["dag_id"], row["task_id"], row["run_id"]
    return AttemptId(*ids, map_index, row["try_number"], "/".join(passes))


def _count_forks(region: Row, regions: Mapping[object, Row]) -> int:
    forks = 0
    while forks < _MAX_DEPTH and (origin := regions.get(region["forked_from_region_id"])):
        region, forks = origin, forks + 1
    return forks
