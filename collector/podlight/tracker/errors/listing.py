"""Lists the error groups of a scope and a period."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.errors import (
    ErrorExample,
    ErrorGroup,
    ErrorHistory,
    ErrorList,
    ErrorStatus,
    ErrorTask,
    judge_status,
    merge_histories,
)
from podlight.ledger.queries import has_owner, match_dags
from podlight.ledger.records import load_summaries
from podlight.ledger.schema import attempts
from podlight.model.error_groups import sign_attempt, sign_overflow
from podlight.model.summary import Summary
from podlight.tracker.errors.tables import error_attempts, error_tasks
from podlight.tracker.scope import Scope, find_team

MAX_TASKS_SHOWN = 100
_ORDER = {"new": 0, "returned": 1, "ongoing": 2}
_tasks, _failures = error_tasks.c, error_attempts.c


class GroupEntry(NamedTuple):
    """One group's failures in one task. `failures` and the last two are those of the period."""

    key: bytes
    install: str
    dag_id: str
    task_id: str
    failures: int
    first_at: float
    last_at: float


class CountedGroup(NamedTuple):
    """A group's history, and the tasks that it hit in the period."""

    id: str
    history: ErrorHistory
    entries: list[GroupEntry]

    @property
    def failures(self) -> int:
        return sum(entry.failures for entry in self.entries)


def count_groups(
    connection: sa.Connection,
    settings: Settings,
    scope: Scope,
    since: float,
    until: float | None,
    group_id: str | None = None,
) -> list[CountedGroup]:
    """Return the groups with a failure in the period. Each count is one range of an index."""
    within = [_failures.entry == _tasks.key, _failures.ended_at >= since]
    within += [] if until is None else [_failures.ended_at < until]
    figures = sa.func.count(), sa.func.min(_failures.ended_at), sa.func.max(_failures.ended_at)
    select = sa.select(
        *(_tasks[name] for name in ("group_id", *GroupEntry._fields[:4])),
        *(
            sa.case((_tasks.last_at >= since, sa.select(one).where(*within).scalar_subquery()))
            for one in figures
        ),
        *(_tasks[name] for name in ErrorHistory._fields),
    ).where(*_narrow(settings, scope))
    if group_id is not None:
        select = select.where(_tasks.group_id == group_id)
    histories, entries = defaultdict(list), defaultdict(list)
    for row in connection.execute(select).all():
        histories[row[0]].append(ErrorHistory._make(row[8:]))
        if row[5]:
            entries[row[0]].append(GroupEntry._make(row[1:8]))
    return [CountedGroup(key, merge_histories(histories[key]), own) for key, own in entries.items()]


def _narrow(settings: Settings, scope: Scope) -> list[sa.ColumnElement[bool]]:
    tests = [match_dags(_tasks.dag_id, scope.dag_ids)]
    if scope.installs or scope.teams:
        names = scope.installs or settings.installs
        tests.append(_tasks.install.in_([one for one in names if scope.has_install(settings, one)]))
    if scope.owners:
        tests.append(sa.or_(*(has_owner(_tasks.owner, owner) for owner in scope.owners)))
    for name in ("dag_id", "task_id"):
        if value := getattr(scope, name):
            tests.append(_tasks[name] == value)
    return tests


def list_errors(
    connection: sa.Connection,
    settings: Settings,
    scope: Scope,
    since: float,
    until: float | None,
    now: float,
    limit: int,
    group_id: str | None = None,
    status: ErrorStatus | None = None,
) -> ErrorList:
    """A status is as of *now*, whatever the period."""
    counted = [
        one
        for one in count_groups(connection, settings, scope, since, until, group_id)
        if status in (None, judge_status(one.history, now))
    ]
    counted.sort(key=lambda one: (_ORDER[judge_status(one.history, now)], -one.failures, one.id))
    return ErrorList(
        groups=build_groups(connection, settings, counted[:limit], now),
        total=len(counted),
        since=since,
        until=until or now,
        timezone=settings.tracker.timezone,
    )


def list_new_errors(
    connection: sa.Connection,
    settings: Settings,
    scope: Scope,
    since: float,
    until: float,
    now: float,
) -> list[ErrorGroup]:
    """Return the largest groups that were first seen in a period, for its report."""
    counted = count_groups(connection, settings, scope, since, until)
    new = sorted(
        (one for one in counted if one.history.first_at >= since),
        key=lambda one: (-one.failures, one.id),
    )
    return build_groups(connection, settings, new[:10], now)


def build_groups(
    connection: sa.Connection, settings: Settings, counted: Sequence[CountedGroup], now: float
) -> list[ErrorGroup]:
    """All their text comes from each one's example, which is within the scope."""
    keys = [_find_example(connection, one) for one in counted]
    examples = load_summaries(connection, [key for key in keys if key])
    return [
        _build_group(settings, found, examples[key], now)
        for found, key in zip(counted, keys, strict=True)
        if key in examples
    ]


_SELECT_EXAMPLE = (
    sa.select(_failures.key)
    .join(attempts, attempts.c.key == _failures.key)
    .where(_failures.entry == sa.bindparam("entry"), _failures.ended_at <= sa.bindparam("at"))
    .order_by(_failures.ended_at.desc())
    .limit(1)
)


def _find_example(connection: sa.Connection, found: CountedGroup) -> Any:
    entry = max(found.entries, key=lambda one: one.last_at)
    return connection.scalar(_SELECT_EXAMPLE, {"entry": entry.key, "at": entry.last_at})


def _build_group(
    settings: Settings, found: CountedGroup, example: Summary, now: float
) -> ErrorGroup:
    overflow, cause = sign_overflow(example), example.cause
    signature = overflow if overflow.id == found.id else sign_attempt(example) or overflow
    entries = sorted(found.entries, key=lambda one: (-one.failures, one[1:4]))
    installs = sorted({one.install for one in entries})
    return ErrorGroup(
        id=found.id,
        status=judge_status(found.history, now),
        cause=signature.cause,
        title=signature.title,
        pattern=signature.pattern,
        count=found.failures,
        first_seen=found.history.first_at,
        last_seen=max(one.last_at for one in entries),
        task_count=len(entries),
        dag_count=len({(one.install, one.dag_id) for one in entries}),
        tasks=[
            ErrorTask(
                install=one.install, dag_id=one.dag_id, task_id=one.task_id, count=one.failures
            )
            for one in entries[:MAX_TASKS_SHOWN]
        ],
        installs=installs,
        teams=sorted({find_team(settings, name) for name in installs} - {""}),
        example=ErrorExample(
            install=example.install,
            **msgspec.structs.asdict(example.attempt),
            execution=example.execution,
            message=cause.detail if cause else "",
            frames=cause.frames if cause else (),
        ),
    )
