"""Questions that the ledger answers."""

from collections.abc import Iterator

import sqlalchemy as sa

from podlight.ledger.records import decode_pod, load_summaries
from podlight.ledger.schema import attempts, pods, records
from podlight.model.query import Query
from podlight.model.record import PodRecord
from podlight.model.summary import Summary

_FILTERS = [name for name in Query.__struct_fields__ if name in attempts.c]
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


def list_open_keys(connection: sa.Connection) -> list[bytes]:
    return list(connection.scalars(sa.select(records.c.key).where(sa.text("open"))))


def list_due_keys(connection: sa.Connection, now: float, limit: int) -> list[bytes]:
    due = sa.select(records.c.key).where(records.c.due_at <= now).order_by(records.c.due_at)
    return list(connection.scalars(due.limit(limit)))


def list_hosted_keys(connection: sa.Connection, worker: str, since: float) -> list[bytes]:
    """The attempts on a shared pod that are open, or ended after *since*."""
    hosted = sa.select(attempts.c.key).where(attempts.c.worker == worker)
    ended_at = attempts.c.ended_at
    both = sa.union_all(hosted.where(ended_at.is_(None)), hosted.where(ended_at >= since))
    return list(connection.scalars(both))


def iterate_pods(
    connection: sa.Connection, since: float | None = None
) -> Iterator[tuple[str, PodRecord]]:
    """By key, the pods that Kubernetes described and that are open or ended after *since*."""
    wanted: sa.ColumnElement[bool] = pods.c.ended_at.is_(None)
    if since is not None:
        wanted |= pods.c.ended_at >= since
    select = sa.select(pods.c.key, pods.c.record).where(wanted, pods.c.component.is_not(None))
    for key, record in connection.execute(select.execution_options(yield_per=1000)):
        yield key, decode_pod(record)
