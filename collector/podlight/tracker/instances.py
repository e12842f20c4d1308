"""Lists a mapped task's instances, and the attempts that wait, without loading every record."""

from collections import Counter
from statistics import median

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.explain.attempt import describe_outcome
from podlight.explain.explanation import STATE_RANKS
from podlight.explain.instances import (
    INSTANCES_PER_PAGE,
    MAX_WAITING,
    InstanceList,
    InstanceRow,
    WaitingAttempt,
    WaitingList,
)
from podlight.ledger.records import load_summaries
from podlight.ledger.schema import attempts, records
from podlight.model.query import ApiParameters

_COLUMNS = ("map_index", "try_number", "state", "duration", "cpu_seconds", "peak_memory_bytes")


def list_instances(connection: sa.Connection, ids: dict[str, str], offset: int) -> InstanceList:
    """*ids* name one task in one run, by column. Only that run's last execution counts."""
    select = sa.select(attempts.c.execution, attempts.c.key, *attempts.c[_COLUMNS])
    select = select.filter_by(**ids).order_by(attempts.c.began_at + 0)
    latest: dict[int, InstanceRow] = {}
    keys: dict[int, bytes] = {}
    last_execution = 0
    for execution, key, *row in connection.execute(select).all():
        if execution > last_execution:
            latest, last_execution = {}, execution
        if row[0] not in latest or latest[row[0]].try_number <= row[1]:
            latest[row[0]], keys[row[0]] = InstanceRow(*row), key
    rows = sorted(
        latest.values(),
        key=lambda one: (STATE_RANKS[one.state], -(one.duration_seconds or 0), one.map_index),
    )
    timed = [one for one in rows if one.duration_seconds is not None]
    shown = rows[offset : offset + INSTANCES_PER_PAGE]
    summaries = load_summaries(connection, [keys[one.map_index] for one in shown]).values()
    causes = {one.attempt.map_index: one.cause.text for one in summaries if one.cause}
    return InstanceList(
        states=dict(Counter(one.state for one in rows)),
        median_seconds=median(one.duration_seconds or 0 for one in timed) if timed else None,
        longest=max(timed, key=lambda one: one.duration_seconds or 0, default=None),
        rows=[replace(one, cause=causes.get(one.map_index, "")) for one in shown],
    )


def list_waiting(connection: sa.Connection, visible: ApiParameters) -> WaitingList:
    """Return the open attempts that have a cause, which is why their pods cannot start."""
    is_open = attempts.c.key.in_(sa.select(records.c.key).where(sa.text("open")))
    select = sa.select(attempts.c.key, attempts.c.install, attempts.c.dag_id).where(
        is_open, attempts.c.ended_at.is_(None), attempts.c.cause.is_not(None)
    )
    keys = [
        key
        for key, install, dag_id in connection.execute(select.order_by(attempts.c.began_at + 0))
        if visible.install in (None, install) and visible.allows_dag(dag_id)
    ]
    waiting = [
        WaitingAttempt(attempt=one.attempt, began_at=one.began_at, reason=describe_outcome(one))
        for one in load_summaries(connection, keys[:MAX_WAITING]).values()
    ]
    return WaitingList(attempts=waiting, total=len(keys))
