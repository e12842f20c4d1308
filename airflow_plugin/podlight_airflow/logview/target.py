"""Decides from Airflow's own rows which stored lines a request for a log means."""

import math
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from podlight.config.settings import Settings
from podlight.explain.executions import read_tag, read_ti_id
from podlight.model.attempt import AttemptId
from podlight.stores.reading import CLOCK_SKEW, SECOND, Match, StoredLine
from podlight_airflow import versions

LIVE_STATES = ("running", "deferred")
EXECUTOR_CONTAINER = "base"
_ENDED_STATES = ("success", "failed", "skipped", "up_for_retry")
_HOUR = 3600 * SECOND
_WEEK = 7 * 24 * _HOUR
_BEFORE_START_DATE = SECOND
"""A task's process logs a few lines before it records its `start_date`."""


class LogTarget(NamedTuple):
    """An attempt as Airflow's database has it. Times are Unix nanoseconds."""

    cluster: str
    install: str
    attempt: AttemptId
    start: int
    """No line is older, whatever its node's clock says."""
    ended: int | None
    is_live: bool
    """Running or deferred: the only states in which Airflow may be told that more will come."""
    created: int = 0
    """The earliest date of the attempt and its run. An earlier execution was over by then."""
    started: int | None = None
    """Its `start_date`, which is by the same clock as its lines."""
    reschedules: bool = False
    """It may be a sensor whose every poke resets its dates."""
    ti_ids: frozenset[str] = frozenset()
    hostname: str = ""
    pod_install: str = ""
    """The install of its executor pod's namespace, if that is another one."""
    finished_at: int | None = None
    """When Airflow recorded a state in which its page stops refreshing, if the task had run."""

    def match(self) -> Match:
        place = {"cluster": self.cluster, "install": self.install}
        return {**place, **self.attempt.fields(), "loop": self.attempt.loop}

    def find_end(self, component: str, now: int) -> int:
        """No line of *component* is newer. A store's work grows with the range that it searches."""
        # A pod can outlive its attempt, and the exporter corrects its closing lines days later.
        margin = _WEEK if component == "exporter" else _HOUR
        latest = now + CLOCK_SKEW
        return max(self.start + 1, min(latest, self.ended + margin) if self.ended else latest)


def find_target(settings: Settings, install: str, ti: Any, try_number: int) -> LogTarget:
    """*ti* is the row of the try that was asked for or, on Airflow 2, of the latest one."""
    from airflow.settings import Session

    rows = [ti] if ti.try_number == try_number else []
    is_live = bool(rows) and ti.state in LIVE_STATES
    if not is_live:
        # A session of its own: closing the thread's shared one would detach *ti*.
        with Session.session_factory() as session:
            rows = versions.find_try_rows(session, ti, try_number) + rows
    row, run = rows[0] if rows else None, getattr(ti, "dag_run", None)
    started = row.start_date if row else None
    dates = [getattr(row, "queued_dttm", None), started, versions.read_run_creation(run)]
    dates += [getattr(run, name, None) for name in ("queued_at", "start_date")]
    due = versions.read_due_date(run) if run and run.clear_number else None
    ended = (
        to_nanoseconds(row.end_date)
        if row and row.state in _ENDED_STATES and row.end_date
        else None
    )
    has_run = row and (row.hostname or row.state == "failed")
    is_final = ended and has_run and ti.state != "up_for_retry"
    pod_install = settings.find_install(namespace) if (namespace := _find_namespace(row)) else None
    return LogTarget(
        settings.cluster,
        install,
        msgspec.structs.replace(versions.locate_attempt(ti), try_number=try_number),
        start=find_start(dates, due, time.time_ns()),
        ended=ended,
        is_live=is_live,
        created=min((to_nanoseconds(date) for date in dates if date), default=0),
        started=to_nanoseconds(started) if started else None,
        reschedules=_may_reschedule(getattr(ti, "task", None)),
        ti_ids=frozenset(filter(None, map(versions.read_ti_id, rows))),
        hostname=(row and row.hostname) or "",
        pod_install=pod_install if pod_install and pod_install != install else "",
        finished_at=to_nanoseconds(row.updated_at or row.end_date) if row and is_final else None,
    )


def _may_reschedule(task: Any) -> bool:
    mapped = getattr(task, "partial_kwargs", {})
    return (
        not task or bool(getattr(task, "reschedule", False)) or mapped.get("mode") == "reschedule"
    )


def _find_namespace(row: Any) -> str:
    """Where the KubernetesExecutor puts the task's pod, if it uses several namespaces."""
    mode = versions.get_option("kubernetes_executor", "multi_namespace_mode")
    if not row or mode.strip().lower() not in ("t", "true", "1"):
        return ""
    override = (row.executor_config or {}).get("pod_override")
    namespace = getattr(getattr(override, "metadata", None), "namespace", None)
    return namespace or versions.get_option("kubernetes_executor", "namespace")


def reload_row(ti: Any) -> Any:
    """The task instance as the database has it now, or None if it is gone."""
    from airflow.settings import Session
    from sqlalchemy import inspect

    with Session.session_factory() as session:
        if row := session.get(type(ti), inspect(ti).identity):
            row.task, _ = getattr(ti, "task", None), row.dag_run  # Loads the run while it can.
        return row


def find_start(known: Sequence[datetime | None], due_if_cleared: datetime | None, now: int) -> int:
    """A time before an attempt's first line, given the dates of the attempt and of its run.

    A reschedule resets the attempt's dates, which the run's make up for until it is cleared.
    """
    start = min((to_nanoseconds(date) for date in known if date), default=now)
    if due_if_cleared:
        start = min(start, max(to_nanoseconds(due_if_cleared), start - _WEEK))
    return start - CLOCK_SKEW


def to_nanoseconds(date: datetime) -> int:
    return int(date.timestamp()) * SECOND + date.microsecond * 1000


class OwnLines(NamedTuple):
    """Which of the lines stored under an attempt's ids are not those of a deleted run."""

    closing: list[StoredLine]
    after: int
    """The task's own lines are newer than this."""
    other_ti_ids: frozenset[str]
    """A deleted run's task may still print after that, under one of these."""


def find_own_lines(
    target: LogTarget, closing: Iterable[StoredLine], lines: Iterable[StoredLine]
) -> OwnLines:
    """This reads the task's *lines* only up to the first that is surely the attempt's own."""
    own_closing, earlier_end = _split_closing(target, closing)
    after = max(earlier_end, 0 if target.reschedules else target.created - 1)
    began = target.started - _BEFORE_START_DATE if target.started else math.inf
    others: set[str] = set()
    first_of_pod: dict[str, int] = {}
    for line in lines:
        first_of_pod.setdefault(line.source.pod, line.time)
        ti_id = read_ti_id(line) if target.ti_ids else ""
        if ti_id and ti_id not in target.ti_ids:
            others.add(ti_id)
            after = max(after, line.time)
        elif ti_id or line.time >= began:
            # An executor's pod runs one attempt, so its first lines count whatever its clock says.
            is_alone = line.source.container == EXECUTOR_CONTAINER
            after = min(after, (first_of_pod[line.source.pod] if is_alone else line.time) - 1)
            break
    else:
        # The store has none of its lines, so this bound is only for Airflow's own log.
        after = after if first_of_pod else int(min(after, began))
    return OwnLines(own_closing, after, frozenset(others))


def _split_closing(target: LogTarget, lines: Iterable[StoredLine]) -> tuple[list[StoredLine], int]:
    """The attempt's own closing lines, and a time by which earlier executions had ended, or 0."""
    tagged = [(line, read_tag(line)) for line in lines]
    earlier, end = set(), 0
    for line, tag in tagged:
        if not tag or tag.ti_id in target.ti_ids or tag.began_at * SECOND >= target.created:
            continue
        ended = int(tag.ended_at * SECOND) if tag.ended_at else None
        if (tag.ti_id and target.ti_ids) or (ended and ended < target.created):
            earlier.add(tag.execution)
            end = max(end, min(line.time, target.created - 1), ended or 0)
    own = [
        line
        for line, tag in tagged
        if (tag.execution not in earlier if tag else line.time >= target.created)
    ]
    return own, end
