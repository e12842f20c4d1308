"""Questions that the ledger answers."""

from typing import Any

import sqlalchemy as sa

from podlight.ledger.records import load_summaries
from podlight.ledger.schema import attempts, pods, records
from podlight.model.query import Query
from podlight.model.summary import Summary

_FILTERS = [name for name in Query.__struct_fields__ if name in attempts.c]
_OPEN_ATTEMPTS = sa.select(records.c.key).where(sa.text("open"))
_SORTS = {
    "began": attempts.c.began_at,
    "duration": attempts.c.duration,
    "cpu": attempts.c.cpu_seconds,
    "memory": attempts.c.peak_memory_bytes,
}


def find_attempts(connection: sa.Connection, query: Query) -> list[Summary]:
    wanted = {name: value for name in _FILTERS if (value := getattr(query, name)) is not None}
    select = sa.select(attempts.c.key).filter_by(**wanted)
    if query.since is not None:
        select = select.where(attempts.c.began_at >= query.since)
    if query.until is not None:
        select = select.where(attempts.c.began_at < query.until)
    order = _SORTS[query.sort].desc()
    select = select.order_by(order if query.sort == "began" else order.nulls_last())
    keys = connection.scalars(select.limit(query.limit)).all()
    return list(load_summaries(connection, keys).values())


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
