"""Reads a `Target` off Airflow's database rows."""

import time
from typing import Any

import msgspec

from podlight_airflow import versions
from podlight_airflow.logview.target import Target, find_start, to_nanoseconds

_LIVE = ("running", "deferred")
_OVER = ("success", "failed", "skipped", "up_for_retry")


def find_target(cluster: str, install: str, ti: Any, try_number: int) -> Target:
    """*ti* is the row of the try that was asked for or, on Airflow 2, of the latest one."""
    row = ti if ti.try_number == try_number else _find_earlier_try(ti, try_number)
    run = getattr(ti, "dag_run", None)
    dates = [getattr(row, name, None) for name in ("queued_dttm", "start_date")]
    dates += [getattr(run, name, None) for name in ("queued_at", "start_date")]
    due = None
    if run and run.clear_number:
        due = getattr(run, "run_after", None) or versions.read_logical_date(run)
    is_over = row and row.state in _OVER and row.end_date
    return Target(
        cluster,
        install,
        msgspec.structs.replace(versions.locate_attempt(ti), try_number=try_number),
        start=find_start(dates, due, time.time_ns()),
        ended=to_nanoseconds(row.end_date) if is_over else None,
        is_live=row is ti and ti.state in _LIVE,
    )


def _find_earlier_try(ti: Any, try_number: int) -> Any:
    from airflow.models.taskinstancehistory import TaskInstanceHistory
    from airflow.settings import Session

    key = {name: getattr(ti, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
    # A session of its own: closing the thread's shared one would detach *ti*.
    with Session.session_factory() as session:
        return session.query(TaskInstanceHistory).filter_by(**key, try_number=try_number).first()
