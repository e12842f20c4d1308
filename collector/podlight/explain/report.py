"""The report as the API and `--json` give it, and its sentences. Times are Unix seconds."""

import shlex
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from podlight.explain.advice import Advice, Recommendation, list_recommendations
from podlight.explain.errors import ErrorGroup
from podlight.explain.glue_report import GlueReport
from podlight.explain.history import SlowedTask
from podlight.explain.run import LateDag
from podlight.explain.workers import WorkerTotals
from podlight.model.units import format_moment

COST_PARTS = {
    "used": "Used",
    "idle": "Idle",
    "startup": "Start-up",
    "failed": "Failed",
    "components": "Airflow itself",
    "glue": "AWS Glue",
}
_CAUSES = {
    "exception": "the task raised an exception",
    "timeout": "it ran past its execution_timeout",
    "oom_killed": "out of memory",
    "oom_child": "a child process ran out of memory",
    "killed": "killed by a signal",
    "exit_code": "it exited with an error code",
    "evicted": "its pod was evicted",
    "preempted": "its pod was preempted",
    "node_lost": "its node was lost",
    "deadline": "its pod passed its deadline",
    "pod_deleted": "its pod was deleted",
    "start_error": "its pod could not start",
    "heartbeat_lost": "its heartbeats stopped",
    "worker_died": "its worker ran out of memory",
    "cleared": "cleared in Airflow",
    "marked_failed": "marked failed in Airflow",
    "marked_success": "marked success in Airflow",
    "marked_skipped": "marked skipped in Airflow",
    "deleted": "deleted in Airflow",
    "stopped": "cleared or given a state in Airflow",
    "unschedulable": "no node could take its pod",
    "image_pull": "its image could not be pulled",
    "missing_volume": "a volume could not be mounted",
    "missing_secret": "a Secret or ConfigMap was missing",
    "unknown": "no reason was reported",
}
_STATES = {"success": "succeeded", "unknown": "ended in an unknown state"}
_MOST_RECOMMENDATIONS = 5


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """The totals of some attempts. `cost` is the sum of the six parts that follow it."""

    attempts: int
    failures: int
    retries: int
    run_seconds: float
    mean_cores: float
    """This and the next are what was held, on average, while any pod was."""
    mean_gib: float
    log_bytes: int
    cost: float
    used: float
    idle: float
    startup: float
    failed: float
    components: float
    glue: float = 0


class GroupTotals(Figures, frozen=True, kw_only=True):
    """The totals of one team, outcome, pod size, capacity type or version."""

    name: str


class TaskRow(Figures, frozen=True, kw_only=True):
    """The totals of one task."""

    install: str
    team: str
    dag_id: str
    task_id: str
    owner: str
    outcomes: dict[str, int]
    """Attempts by state and, if they did not succeed, by cause, as in `failed: oom_killed`."""


class ComponentRow(Figures, frozen=True, kw_only=True):
    """The cost of one of an install's own components."""

    install: str
    team: str
    component: str


class DayTotals(Figures, frozen=True, kw_only=True):
    """The totals of one local day."""

    date: str


class PeriodTotals(msgspec.Struct, frozen=True, kw_only=True):
    """The totals of a period, and of each day in it."""

    since: float
    until: float
    partial: bool
    """The data does not cover all of it."""
    why_partial: str
    totals: Figures
    days: list[DayTotals]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """The whole report. Each list but `days` has the greatest first."""

    format: int = 1
    estimate: bool = True
    cluster: str
    scope: str
    """Whose tasks it is about, in words."""
    currency: str
    timezone: str
    period: PeriodTotals
    previous: PeriodTotals
    tasks: list[TaskRow]
    components: list[ComponentRow]
    teams: list[GroupTotals]
    outcomes: list[GroupTotals]
    pod_sizes: list[GroupTotals]
    capacity_types: list[GroupTotals]
    airflow_versions: list[GroupTotals]
    advice: Advice
    glue: GlueReport = GlueReport()
    workers: list[WorkerTotals] = []
    late_dags: list[LateDag] = []
    slowed_tasks: list[SlowedTask] = []
    new_errors: list[ErrorGroup] = []
    """The ten largest groups that were first seen in the period. They quote tasks' messages."""


class TaskFailures(NamedTuple):
    """A task's failures with one cause, and the command that lists them."""

    task: TaskRow
    attempts: int
    cause: str
    command: str


def list_failures(report: Report) -> list[TaskFailures]:
    """The most frequent first."""
    zone, period = ZoneInfo(report.timezone), report.period
    since = datetime.fromtimestamp(period.since, zone).date()
    until = datetime.fromtimestamp(period.until - 1e-3, zone).date() + timedelta(days=1)
    several, failures = has_several_installs(report), []
    for task in report.tasks:
        for outcome, count in task.outcomes.items():
            state, _, kind = outcome.partition(": ")
            if state != "failed":
                continue
            words = ["podlight", "attempts", task.dag_id, task.task_id]
            words += ["--cause", kind] if kind else ["--state", state]
            words += ["--since", str(since), "--until", str(until)]
            words += ["--install", task.install] if several else []
            cause = _CAUSES.get(kind or "unknown", kind)
            failures.append(TaskFailures(task, count, cause, shlex.join(words)))
    return sorted(failures, key=lambda one: -one.attempts)


def describe_outcome_name(outcome: str) -> str:
    """Words for a name in `outcomes`: `failed: oom_killed` is `failed: out of memory`."""
    state, _, kind = outcome.partition(": ")
    return _STATES.get(state, state) + (f": {_CAUSES.get(kind, kind)}" if kind else "")


def list_cost_parts(report: Report) -> dict[str, str]:
    """Return the name of each part of the cost. Glue is left out where it cost nothing."""
    has_glue = report.period.totals.glue or report.previous.totals.glue
    return {part: name for part, name in COST_PARTS.items() if part != "glue" or has_glue}


def has_several_installs(report: Report) -> bool:
    installs = {row.install for row in report.tasks} | {row.install for row in report.components}
    return len(installs | {row.install for row in report.glue.jobs}) > 1


def describe_period(report: Report) -> str:
    zone, period = ZoneInfo(report.timezone), report.period
    return f"{format_moment(period.since, zone)} to {format_moment(period.until, zone)}"


def name_previous_period(report: Report) -> str:
    days = round((report.period.until - report.period.since) / 86400, 1)
    return "the week before" if days == 7 else "the period before"


def describe_change(report: Report, figure: str) -> str:
    """How a figure changed on the period before. Empty unless the data covers both periods."""
    now, before = (getattr(one.totals, figure) for one in (report.period, report.previous))
    if report.period.partial or report.previous.partial or not before:
        return ""
    change = round((now - before) / before * 100)
    return f"{'▲' if change > 0 else '▼'} {abs(change):,}%" if change else "no change"


def choose_recommendations(report: Report) -> list[Recommendation]:
    """The first few tasks that need more memory, and then the top savings."""
    every = list_recommendations(report.advice, most_names=6)
    urgent = [one for one in every if one.needs_memory]
    others = [one for one in every if not one.needs_memory]
    return urgent[:_MOST_RECOMMENDATIONS] + others[:_MOST_RECOMMENDATIONS]
