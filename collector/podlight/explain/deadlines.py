"""The answers about deadlines and a run's estimated finish, with their sentences."""

from datetime import datetime, tzinfo
from typing import Literal

import msgspec

from podlight.model.deadline import DeadlineKind, DeadlineRule
from podlight.model.units import format_seconds

DeadlineState = Literal["pending", "at_risk", "met", "missed"]
RunOutlook = Literal["not_started", "running", "failed", "succeeded"]
MAX_LISTED = 500

_KINDS = {"by": "", "within": " ({} after the run was due)", "max_age": " (a success every {})"}
_STATES = {
    "pending": "is still ahead",
    "at_risk": "is likely to be missed",
    "met": "was met",
    "missed": "was missed",
}


class DeadlineStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One time that a deadline falls due. Times are Unix seconds."""

    install: str
    dag_id: str
    task_id: str = ""
    kind: DeadlineKind
    due_at: float
    state: DeadlineState = "pending"
    run_id: str = ""
    """The run that decides it. Empty if none has started."""
    outlook: RunOutlook = "not_started"
    ends_at: float | None = None
    """When the run or task succeeded, or is estimated to."""
    text: str = ""


class DeadlineList(msgspec.Struct, frozen=True):
    """Up to `MAX_LISTED` deadlines: those at risk, then the missed, then the rest, latest first."""

    deadlines: list[DeadlineStatus]


class RunForecast(msgspec.Struct, frozen=True, kw_only=True):
    """When a running run will finish, and how any run stands against its deadlines."""

    finishes_at: float | None = None
    """None if it has ended, or its DAG has fewer than three earlier successes."""
    deadlines: tuple[DeadlineStatus, ...] = ()
    sentences: tuple[str, ...] = ()


def describe_finish(at: float, now: float, zone: tzinfo) -> str:
    return f"Estimated finish: {_format_clock(at, now, zone)}, in {_format_rough(at - now)}."


def describe_deadline(status: DeadlineStatus, rule: DeadlineRule, now: float, zone: tzinfo) -> str:
    """*zone* is the tracker's, which the rule's own replaces."""
    zone, age = rule.find_zone(zone), format_seconds(rule.seconds)
    whose = f" for {status.task_id}" if status.task_id else ""
    due = _format_clock(status.due_at, now, zone, exact=True) + _KINDS[status.kind].format(age)
    return (
        f"The deadline{whose}, {due}, {_STATES[status.state]}. {_describe_run(status, now, zone)}"
    )


def _describe_run(status: DeadlineStatus, now: float, zone: tzinfo) -> str:
    end, late = "", (status.ends_at or 0) - status.due_at
    if status.ends_at:
        end = _format_clock(status.ends_at, now, zone, exact=abs(late) < 120)
        end += f", {_format_rough(late)} late" if late > 0 else ""
    subject = f"In run {status.run_id} it" if status.task_id else f"Run {status.run_id}"
    # The text of a missed deadline is kept, and must stay true.
    if status.outlook == "not_started":
        guess = f" If one starts now, it should end at {end}." if status.state == "at_risk" else ""
        return "No run had started." if status.state == "missed" else f"No run has started.{guess}"
    if (status.outlook, status.state) == ("running", "missed"):
        return f"{subject} had not ended" + (f". The estimate was {end}." if end else ".")
    return {
        "running": f"{subject} should end at {end}." if end else f"{subject} has not ended.",
        "failed": f"{subject} has failed, or is blocked by a failure.",
        "succeeded": f"{subject} ended at {end}.",
    }[status.outlook]


def _format_clock(at: float, now: float, zone: tzinfo, exact: bool = False) -> str:
    moment = datetime.fromtimestamp(at, zone)
    same_day = moment.date() == datetime.fromtimestamp(now, zone).date()
    seconds = f":{moment:%S}" if exact and moment.second else ""
    return f"{moment:%H:%M}{seconds} {moment:%Z}" + (
        "" if same_day else f" on {moment.day} {moment:%b}"
    )


def _format_rough(seconds: float) -> str:
    return format_seconds(round(seconds / 60) * 60 if seconds >= 120 else max(round(seconds), 1))
