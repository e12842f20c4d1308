"""Finds attempts and pods in the ledger."""

import operator
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from podlight.ledger.records import load_summaries
from podlight.ledger.schema import attempts, pods, records
from podlight.model.query import FailedFilter, Query
from podlight.model.summary import Summary

RECENT = 30_000
"""How many of the newest attempts are searched first."""
_BOUNDS = {"since": operator.ge, "until": operator.lt}
_OPEN_ATTEMPTS = sa.select(records.c.key).where(sa.text("open"))
_SORTS = {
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
    tests = _list_tests(query, attempts.c.began_at)
    matches = sa.exists().where(attempts.c.key == records.c.key, *tests)
    keys = connection.scalars(_OPEN_ATTEMPTS.where(matches)).all()
    return list(load_summaries(connection, keys).values())


def _find_keys(connection: sa.Connection, query: Query) -> Sequence[bytes]:
    began_at: sa.ColumnElement[float] = attempts.c.began_at
    if query.sort == "began" and query.dag_id is None:
        # The index on time finds common attempts at once. For rare ones a walk through all of it
        # costs three times a scan of the table, which `+ 0` brings about.
        newest = sa.select(began_at).order_by(began_at.desc())
        if (edge := connection.scalar(newest.offset(RECENT).limit(1))) is not None:
            keys = connection.scalars(_select_keys(query, began_at).where(began_at >= edge)).all()
            if len(keys) == query.limit or (query.since or 0) >= edge:
                return keys
            began_at = began_at + 0
    return connection.scalars(_select_keys(query, began_at)).all()


def _select_keys(query: Query, began_at: sa.ColumnElement[float]) -> sa.Select[Any]:
    order = began_at.desc() if query.sort == "began" else _SORTS[query.sort].desc().nulls_last()
    select = sa.select(attempts.c.key).where(*_list_tests(query, began_at))
    return select.order_by(order, attempts.c.try_number.desc()).limit(query.limit)


def _list_tests(query: Query, began_at: sa.ColumnElement[float]) -> list[sa.ColumnElement[bool]]:
    return [_make_test(name, value, began_at) for name, value in query.filters().items()]


def _make_test(name: str, value: Any, began_at: sa.ColumnElement[float]) -> sa.ColumnElement[bool]:
    test: sa.ColumnElement[bool]
    if name in _BOUNDS:
        test = _BOUNDS[name](began_at, value)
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
    return sa.func.replace(owners, f",{owner},", "") != owners


def find_absence(connection: sa.Connection, query: Query) -> FailedFilter:
    """One scan at most, however many filters *query* has."""
    tests = _list_tests(query, attempts.c.began_at)
    passed: sa.ColumnElement[int] = sa.literal(len(tests))
    for number in range(len(tests) - 1, 0, -1):
        passed = sa.case((tests[number], passed), else_=number)
    select = sa.select(sa.func.max(passed)).select_from(attempts).where(*tests[:1])
    return FailedFilter([*query.filters(), ""][connection.scalar(select) or 0])


def list_open_attempts(connection: sa.Connection, limit: int) -> tuple[list[bytes], int]:
    """The keys of up to *limit* of them, and how many there are."""
    return _list_some(connection, _OPEN_ATTEMPTS, limit)


def list_open_pods(connection: sa.Connection, limit: int) -> tuple[list[str], int]:
    """As `list_open_attempts`, for the pods that Kubernetes has described."""
    described = pods.c.ended_at.is_(None), pods.c.component.is_not(None)
    return _list_some(connection, sa.select(pods.c.key).where(*described), limit)


def _list_some(
    connection: sa.Connection, select: sa.Select[Any], limit: int
) -> tuple[list[Any], int]:
    total = connection.scalar(sa.select(sa.func.count()).select_from(select.subquery()))
    return list(connection.scalars(select.limit(limit))), total or 0


def list_old_open_keys(connection: sa.Connection, began_before: float) -> list[bytes]:
    began_at = sa.select(attempts.c.began_at).where(attempts.c.key == records.c.key)
    return list(connection.scalars(_OPEN_ATTEMPTS.where(began_at.scalar_subquery() < began_before)))


def list_due_keys(connection: sa.Connection, now: float, limit: int) -> list[bytes]:
    due = sa.select(records.c.key).where(records.c.due_at <= now).order_by(records.c.due_at)
    return list(connection.scalars(due.limit(limit)))


def list_hosted_keys(connection: sa.Connection, worker: str, since: float) -> list[bytes]:
    """The attempts on a shared pod that are open, or ended after *since*."""
    hosted = sa.select(attempts.c.key).where(attempts.c.worker == worker)
    ended_at = attempts.c.ended_at
    both = sa.union_all(hosted.where(ended_at.is_(None)), hosted.where(ended_at >= since))
    return list(connection.scalars(both))
