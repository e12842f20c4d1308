"""Groups of failures as the API and `--json` give them, and their sentences."""

from collections.abc import Collection, Iterable
from datetime import datetime, tzinfo
from typing import Literal, NamedTuple

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.cause import CauseKind
from podlight.model.units import format_count, format_moment, format_seconds

NEW_SECONDS = 86400
"""For this long a group is `new` after its first failure, or `returned` after its return."""
GONE_SECONDS = 7 * 86400
"""An error that comes back after more than this has returned."""
SHARED_SECONDS = 6 * 3600
"""Tasks share an error if they failed with it within this time."""

ErrorStatus = Literal["new", "ongoing", "returned"]


class ErrorTask(msgspec.Struct, frozen=True, kw_only=True):
    """A task that an error hit, and how often."""

    install: str
    dag_id: str
    task_id: str
    count: int


class ErrorExample(msgspec.Struct, frozen=True, kw_only=True):
    """A group's latest failure."""

    install: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    loop: str
    execution: int
    message: str
    """The task wrote this, like `frames`."""
    frames: tuple[str, ...]

    @property
    def attempt(self) -> AttemptId:
        return AttemptId(*(getattr(self, name) for name in AttemptId.__struct_fields__))


class ErrorGroup(msgspec.Struct, frozen=True, kw_only=True):
    """The failures that have one error. It names and counts nothing outside the request's scope."""

    id: str
    status: ErrorStatus
    cause: CauseKind
    title: str
    """The exception's type, or else the cause in words."""
    pattern: str
    """The message, with `<*>` for each variable part. The task wrote it."""
    count: int
    """Failed attempts in the period, retried ones included."""
    first_seen: float
    """It may be before the period."""
    last_seen: float
    task_count: int
    dag_count: int
    tasks: list[ErrorTask]
    """Those that it hit most often."""
    installs: list[str]
    teams: list[str]
    example: ErrorExample


class ErrorList(msgspec.Struct, frozen=True, kw_only=True):
    """The groups of a period: the new, then the returned, then the rest, each by count."""

    groups: list[ErrorGroup]
    total: int
    """How many groups there are, with those past the limit."""
    since: float
    until: float
    timezone: str


class ErrorHistory(NamedTuple):
    """When an error was seen. It was not seen between `quiet_since` and `returned_at`."""

    first_at: float
    last_at: float
    returned_at: float
    """It is `first_at` if the error has never been gone."""
    quiet_since: float | None = None

    def add(self, at: float) -> "ErrorHistory":
        """Return the history with one more failure. Failures may come in any order."""
        first_at, last_at, returned_at, quiet_since = self
        if at - last_at > GONE_SECONDS:
            returned_at, quiet_since = at, last_at
        elif returned_at - at > GONE_SECONDS:
            quiet_since = max(at, quiet_since or at)
        elif at < returned_at:
            returned_at = at
        return ErrorHistory(min(first_at, at), max(last_at, at), returned_at, quiet_since)


def merge_histories(histories: Iterable[ErrorHistory]) -> ErrorHistory:
    """Return one error's history over several tasks, from its history in each."""
    spans = []
    for first_at, last_at, returned_at, quiet_since in histories:
        spans.append((returned_at, last_at))
        if quiet_since is not None:
            spans.append((first_at, quiet_since))
    spans.sort()
    first_at, last_at = spans[0]
    returned_at, quiet_since = first_at, None
    for start, end in spans:
        if start - last_at > GONE_SECONDS:
            returned_at, quiet_since = start, last_at
        last_at = max(last_at, end)
    return ErrorHistory(first_at, last_at, returned_at, quiet_since)


def judge_status(history: ErrorHistory, now: float) -> ErrorStatus:
    if now - history.first_at <= NEW_SECONDS:
        return "new"
    return "returned" if now - history.returned_at <= NEW_SECONDS else "ongoing"


def describe_failure_history(
    history: ErrorHistory, own_times: Collection[float], others: int, since: float, zone: tzinfo
) -> str:
    """Say whether a failure's error is new, and how many *others* share it. It names none.

    *own_times* are when it and its task's earlier tries and instances in that run had the error.
    """
    parts = []
    if min(own_times) <= history.first_at:
        parts.append("New error.")
    elif history.quiet_since is not None and history.returned_at in own_times:
        absence = format_seconds(history.returned_at - history.quiet_since)
        parts.append(f"This error has returned after {absence}.")
    if others:
        tasks = format_count(others, "other task")
        parts.append(f"Also hit {tasks} since {format_clock(since, zone)}.")
    return " ".join(parts)


def format_clock(at: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(at, zone):%H:%M %Z}"


def name_error(group: ErrorGroup) -> str:
    """Return its title and its pattern, so it quotes what a task wrote."""
    return ": ".join(filter(None, (group.title, group.pattern)))


def describe_spread(group: ErrorGroup) -> str:
    """Name its one task or count its tasks, and name their teams."""
    where = format_count(group.task_count, "task")
    if group.task_count == 1:
        where = f"{group.tasks[0].dag_id}.{group.tasks[0].task_id}"
    elif group.dag_count > 1:
        where += f" of {format_count(group.dag_count, 'DAG')}"
    if group.teams:
        where += f" (team{'s' if len(group.teams) > 1 else ''} {', '.join(group.teams)})"
    return where


def describe_group(group: ErrorGroup, zone: tzinfo) -> str:
    """Say how often and how widely it failed. This quotes nothing that a task wrote."""
    first, last = (format_moment(at, zone) for at in (group.first_seen, group.last_seen))
    seen = f"Seen on {first}." if first == last else f"First seen {first}; last {last}."
    return f"{format_count(group.count, 'failure')} in {describe_spread(group)}. {seen}"
