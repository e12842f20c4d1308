"""Finds the attempts that a user cleared or marked while they were open.

Airflow's rows do not say so: a cleared try reads `failed`, and a marked one like any other. But the
event log has each request to the UI, the API and the command line, from just before it took effect.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from podlight.exporter.sources.databases.scheduler.tables import Tables, to_seconds
from podlight.exporter.sources.databases.session import Row
from podlight.model.attempt import AttemptId
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.task import Intervention

EFFECT_SECONDS = 60
"""How long after a request the attempt may end. A cleared one first has to be terminated."""


def _name_events(airflow_3: str, api_2: str, others: str) -> tuple[str, ...]:
    prefixed = (f"{source}.{name}" for name in api_2.split() for source in ("api", "ui"))
    return (*airflow_3.split(), *prefixed, *others.split())


_CLEARS = _name_events(
    "post_clear_task_instances clear_dag_run clear_dag_runs",
    "post_clear_task_instances clear_dag_run",
    "clear dagrun_clear cli_task_clear",
)
_TASK_MARKS = _name_events(
    "patch_task_instance bulk_task_instances",
    "patch_task_instance patch_mapped_task_instance post_set_task_instances_state",
    "failed success",
)
_RUN_MARKS = _name_events("patch_dag_run", "update_dag_run_state", "dagrun_failed dagrun_success")
_MARKS: dict[str, Intervention] = {
    "failed": "marked_failed",
    "success": "marked_success",
    "skipped": "marked_skipped",
}
_ONLY_A_NOTE = re.compile(r'(?s)(?!.*state": ").*"note":')
_MAP_INDEXES = re.compile(r'"map_index(?:es)?": "?\[?(\d[\d, ]*)')


def add_interventions(
    tables: Tables,
    attempts: list[tuple[AttemptId, Scheduled]],
    find_max_tries: Callable[[], Mapping[AttemptId, int]],
) -> list[tuple[AttemptId, Scheduled]]:
    """Return *attempts* with what users did to them. *find_max_tries* is called only if needed."""
    ends = [row.ended_at for _, row in attempts if row.ended_at and row.state in _MARKS]
    if not ends:
        return attempts
    requests = defaultdict(list)
    events = (*_CLEARS, *_TASK_MARKS, *_RUN_MARKS)
    for request in tables.list_requests(events, min(ends) - EFFECT_SECONDS):
        requests[request["dag_id"]].append(request)
    marked, max_tries = [], find_max_tries() if requests else {}
    for attempt, row in attempts:
        if row.state in _MARKS and not row.intervention and attempt.dag_id in requests:
            # Clearing a task gives it more tries.
            raised = max_tries.get(replace(attempt, try_number=0), 0) > (row.max_tries or 0)
            found = _find_intervention(attempt, row, raised, requests[attempt.dag_id])
            row = replace(row, intervention=found)
        marked.append((attempt, row))
    return marked


def _find_intervention(
    attempt: AttemptId, row: Scheduled, tries_raised: bool, requests: Iterable[Row]
) -> Intervention:
    if not row.ended_at:
        return ""
    began_at = min(filter(None, (row.scheduled_at, row.queued_at, row.started_at)), default=0)
    since = max(began_at, row.ended_at - EFFECT_SECONDS)
    for request in requests:
        event, extra = request["event"], request["extra"] or ""
        in_time = since <= (to_seconds(request["dttm"]) or 0) <= row.ended_at
        if not in_time or request["run_id"] not in (None, attempt.run_id):
            continue
        named = _names_task(request, attempt)
        if event in _CLEARS:
            if row.state == "failed" and (tries_raised or (named and attempt.map_index < 0)):
                return "cleared"
        elif (named or event in _RUN_MARKS) and not _ONLY_A_NOTE.match(extra):
            return _MARKS[row.state]
    return ""


def _names_task(request: Row, attempt: AttemptId) -> bool:
    extra = request["extra"] or ""
    if request["task_id"] != attempt.task_id and f'"{attempt.task_id}"' not in extra:
        return False
    indexes = re.findall(r"\d+", " ".join(_MAP_INDEXES.findall(extra)))
    return not indexes or str(attempt.map_index) in indexes
