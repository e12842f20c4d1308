"""Finds attempts and pods in the ledger."""

import operator
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from podlight.ledger.ownership import ALL_INSTALLS, Ownership
from podlight.ledger.records import load_summaries
from podlight.ledger.schema import (
    IN_ANY_INSTALL,
    IN_RARE_STATE,
    IS_LARGE,
    RARE_STATES,
    attempts,
    pods,
    records,
)
from podlight.model.query import FailedFilter, Query
from podlight.model.states import OPEN_STATES
from podlight.model.summary import Summary

FIRST_SEARCHED = (10_000, 150_000)
"""How many of the newest or the largest attempts are searched, in turn, before all of them."""
_BOUNDS = {"since": operator.ge, "until": operator.lt}
_OPEN_ATTEMPTS = sa.select(records.c.key).where(sa.text("open"))
_SORTS = {
    "began": attempts.c.began_at,
    "duration": attempts.c.duration,
    "cpu": attempts.c.cpu_seconds,
    "memory": attempts.c.peak_memory_bytes,
}


def match_dags(
    column: sa.ColumnElement[str], dag_ids: Sequence[str] | None
) -> sa.ColumnElement[bool]:
    """The condition for a request's `dag_ids`. Use it once in a statement: it binds each id."""
    return sa.true() if dag_ids is None else column.in_(dag_ids)


def find_attempts(connection: sa.Connection, query: Query) -> list[Summary]:
    return list(load_summaries(connection, _find_keys(connection, query)).values())


def find_open_attempts(connection: sa.Connection, query: Query) -> list[Summary]:
    """Return all that match and have not ended, in no order. It reads no row of one that has."""
    tests = _list_tests(query)
    matches = sa.exists().where(attempts.c.key == records.c.key, *tests)
    keys = connection.scalars(_OPEN_ATTEMPTS.where(matches)).all()
    return list(load_summaries(connection, keys).values())


def _find_keys(connection: sa.Connection, query: Query) -> Sequence[bytes]:
    """Choose the index here: for a rare attempt, a database may walk all of a useless one."""
    column, tests = _SORTS[query.sort], _list_tests(query)
    by_time = query.sort == "began"

    def fetch(order: sa.ColumnElement[Any], *conditions: sa.ColumnElement[Any]) -> Sequence[bytes]:
        select = sa.select(attempts.c.key).where(*conditions).limit(query.limit)
        return connection.scalars(select.order_by(order, attempts.c.try_number.desc())).all()

    sorted_here = (column + 0).desc().nulls_last()  # No index has this order.
    if query.state in OPEN_STATES:
        return fetch(sorted_here, attempts.c.key.in_(_OPEN_ATTEMPTS), *tests)
    if query.run_id is not None:
        return fetch(sorted_here, *tests)
    if (indexed := _choose_index(query)) is not None and by_time:
        return fetch(column.desc(), indexed, *tests)
    # Common attempts are among the first that the order's own index gives. Where a filter has an
    # index to fall back on, a long search of that kind would cost more than it saves.
    has_index = indexed is not None or query.dag_id is not None
    for size in FIRST_SEARCHED[:1] if has_index else FIRST_SEARCHED:
        keys = fetch(column.desc(), _select_first(connection, query, size), *tests)
        if len(keys) == query.limit:
            return keys
    return fetch(sorted_here, *tests, sa.true() if indexed is None else indexed)


def _choose_index(query: Query) -> sa.ColumnElement[Any] | None:
    """Return a condition under which an index gives just one filter's attempts, by time."""
    if query.dag_id is not None:
        return None if query.task_id is None else sa.true()
    if query.cause:
        return sa.true()
    if query.state in RARE_STATES:
        return sa.literal_column(IN_RARE_STATE)
    if query.install or (query.installs and len(query.installs) == 1):
        return sa.literal_column(IN_ANY_INSTALL)
    return None


def _select_first(connection: sa.Connection, query: Query, size: int) -> sa.ColumnElement[bool]:
    """Return the condition for about *size* attempts that come first in the order."""
    column = _SORTS[query.sort]
    within: sa.ColumnElement[Any] = sa.true()
    if query.sort != "began":
        within = sa.literal_column(IS_LARGE[column.name])
    elif query.until is not None:
        within = column < query.until
    select = sa.select(column).where(within).order_by(column.desc())
    edge = connection.scalar(select.offset(size).limit(1))
    return within if edge is None else sa.and_(within, column >= edge)


def _list_tests(query: Query) -> list[sa.ColumnElement[bool]]:
    return [_make_test(name, value) for name, value in query.filters().items()]


def _make_test(name: str, value: Any) -> sa.ColumnElement[bool]:
    test: sa.ColumnElement[bool]
    if name in _BOUNDS:
        test = _BOUNDS[name](attempts.c.began_at, value)
    elif name == "installs":
        test = attempts.c.install.in_(value)
    elif name == "dag_ids":
        test = match_dags(attempts.c.dag_id, value)
    elif name == "owner":
        test = has_owner(attempts.c.owner, value)
    else:
        test = attempts.c[name] == value
    return test


def has_owner(column: sa.ColumnElement[str], owner: str) -> sa.ColumnElement[bool]:
    """Airflow keeps several owners in one string, with commas."""
    owners = "," + sa.func.replace(column, ", ", ",", type_=sa.Text) + ","
    exact = sa.func.replace(owners, f",{owner},", "") != owners
    return column.contains(owner, autoescape=True) & exact  # The first test is far quicker.


def find_absence(connection: sa.Connection, query: Query) -> FailedFilter:
    """Add one filter at a time, until nothing matches."""
    passed: dict[str, Any] = {}
    for name, value in query.filters().items():
        passed[name] = value
        if not _find_keys(connection, Query(**passed, limit=1)):
            return FailedFilter(name)
    return FailedFilter("")


def list_open_attempts(
    connection: sa.Connection, limit: int, owned: Ownership = ALL_INSTALLS
) -> tuple[list[bytes], int]:
    """The keys of up to *limit* of them, and how many there are."""
    return _list_some(connection, _OPEN_ATTEMPTS.where(owned.match_attempt(records.c.key)), limit)


def list_open_pods(
    connection: sa.Connection, limit: int, owned: Ownership = ALL_INSTALLS
) -> tuple[list[str], int]:
    """As `list_open_attempts`, for the pods that Kubernetes has described."""
    described = (
        pods.c.ended_at.is_(None),
        pods.c.component.is_not(None),
        owned.match(pods.c.install),
    )
    return _list_some(connection, sa.select(pods.c.key).where(*described), limit)


def _list_some(
    connection: sa.Connection, select: sa.Select[Any], limit: int
) -> tuple[list[Any], int]:
    total = connection.scalar(sa.select(sa.func.count()).select_from(select.subquery()))
    return list(connection.scalars(select.limit(limit))), total or 0


def list_old_open_keys(
    connection: sa.Connection, began_before: float, owned: Ownership = ALL_INSTALLS
) -> list[bytes]:
    began_at = sa.select(attempts.c.began_at).where(attempts.c.key == records.c.key)
    old = began_at.scalar_subquery() < began_before, owned.match_attempt(records.c.key)
    return list(connection.scalars(_OPEN_ATTEMPTS.where(*old)))


def list_due_keys(
    connection: sa.Connection, now: float, limit: int, owned: Ownership = ALL_INSTALLS
) -> list[bytes]:
    due = sa.select(records.c.key).where(records.c.due_at <= now).order_by(records.c.due_at)
    return list(connection.scalars(due.where(owned.match_attempt(records.c.key)).limit(limit)))


def list_hosted_keys(connection: sa.Connection, worker: str, since: float) -> list[bytes]:
    """The attempts on a shared pod that are open, or ended after *since*."""
    hosted = sa.select(attempts.c.key).where(attempts.c.worker == worker)
    ended_at = attempts.c.ended_at
    both = sa.union_all(hosted.where(ended_at.is_(None)), hosted.where(ended_at >= since))
    return list(connection.scalars(both))
