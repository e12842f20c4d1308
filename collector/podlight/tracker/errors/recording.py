"""Keeps each failed attempt under its error group, within bounds."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from podlight.explain.errors import ErrorHistory
from podlight.ledger.database import delete_rows, load_rows, upsert
from podlight.ledger.records import Change
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import attempts
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.error_groups import ErrorSignature, sign_attempt, sign_overflow
from podlight.model.summary import Summary
from podlight.tracker.errors.tables import error_attempts, error_tasks, outages
from podlight.tracker.storage import hash_key

MAX_NEW_GROUPS = 20
"""For one task within a day. Its further errors share one group."""
MAX_ENTRIES = 10_000
"""For one install. Those that were seen longest ago are deleted first."""
KEEP_SECONDS = 180 * 86400
_DAY = 86400
_BATCH = 1000

_tasks = error_tasks.c
_COUNT_NEW = sa.select(sa.func.count()).where(
    *(_tasks[name] == sa.bindparam(name) for name in ("install", "dag_id", "task_id")),
    _tasks.first_at.between(sa.bindparam("since"), sa.bindparam("until")),
)
_SELECT_SPAN = sa.select(
    *(
        sa.select(edge(error_attempts.c.ended_at))
        .filter_by(entry=sa.bindparam("entry"))
        .scalar_subquery()
        for edge in (sa.func.min, sa.func.max)
    )
)


def name_entry(group_id: str, summary: Summary) -> bytes:
    return hash_key(group_id, summary.install, summary.attempt.dag_id, summary.attempt.task_id)


def read_history(row: Any) -> ErrorHistory:
    return ErrorHistory(row.first_at, row.last_at, row.returned_at, row.quiet_since)


def record_failures(transaction: Transaction, changes: Sequence[Change]) -> None:
    """Bring the tables up to date with these attempts. To do it twice changes nothing."""
    connection = transaction.connection
    stored = {
        row.key: row for row in load_rows(connection, error_attempts, [c.key for c in changes])
    }
    added, removed = [], []
    for change in changes:
        summary, old = change.summary, stored.get(change.key)
        signature = sign_attempt(summary)
        if old and signature and old.ended_at == summary.ended_at:
            own = (name_entry(one.id, summary) for one in (signature, sign_overflow(summary)))
            if old.entry in own:
                continue
        removed += [old] if old else []
        added += [(change, signature)] if signature else []
    _remove(connection, removed)
    _add(connection, added)


def _add(connection: sa.Connection, added: Sequence[tuple[Change, ErrorSignature]]) -> None:
    keys = {name_entry(signature.id, change.summary) for change, signature in added}
    entries = {row.key: row._asdict() for row in load_rows(connection, error_tasks, keys)}
    rows = []
    for change, signature in added:
        summary = change.summary
        at, key = summary.ended_at or 0, name_entry(signature.id, summary)
        if key not in entries:
            opened = _open_entry(connection, summary, signature)
            key = opened["key"]
            entries.setdefault(key, opened)
        entry = entries[key]
        entry |= ErrorHistory(*(entry[name] for name in ErrorHistory._fields)).add(at)._asdict()
        entry["owner"] = summary.context.owner or entry["owner"]
        rows.append({"key": change.key, "entry": key, "ended_at": at, "due_at": None})
    upsert(connection, error_tasks, list(entries.values()))
    upsert(connection, error_attempts, rows)


def _open_entry(
    connection: sa.Connection, summary: Summary, signature: ErrorSignature
) -> dict[str, Any]:
    at, attempt = summary.ended_at or 0, summary.attempt
    task = {"install": summary.install, "dag_id": attempt.dag_id, "task_id": attempt.task_id}
    around = {"since": at - _DAY, "until": at + _DAY}
    if (connection.scalar(_COUNT_NEW, task | around) or 0) >= MAX_NEW_GROUPS:
        signature = sign_overflow(summary)
        for row in load_rows(connection, error_tasks, [name_entry(signature.id, summary)]):
            return dict(row._asdict())
    names = {"key": name_entry(signature.id, summary), "group_id": signature.id, "owner": ""}
    entry = {**names, **task, **ErrorHistory(at, at, at)._asdict()}
    upsert(connection, error_tasks, [entry])
    return entry


def _remove(connection: sa.Connection, removed: Sequence[Any]) -> None:
    """Take back failures whose cause or end a later fact has changed."""
    delete_rows(connection, error_attempts, [row.key for row in removed])
    times: dict[bytes, set[float]] = {}
    for row in removed:
        if row.entry:
            times.setdefault(row.entry, set()).add(row.ended_at)
    for row in load_rows(connection, error_tasks, times):
        gone, history = times[row.key], read_history(row)
        first_left, last_left = connection.execute(_SELECT_SPAN, {"entry": row.key}).one()
        # The history also holds the times of attempts that retention has deleted.
        kept = [at for at in (*history, first_left, last_left) if at and at not in gone]
        if not kept:
            delete_rows(connection, error_tasks, [row.key])
            continue
        first_at, last_at = min(kept), max(kept)
        if history.returned_at in gone:
            since = error_attempts.c.entry == row.key, error_attempts.c.ended_at >= row.returned_at
            next_at = connection.scalar(
                sa.select(sa.func.min(error_attempts.c.ended_at)).where(*since)
            )
            quiet_since = row.quiet_since if next_at else None
            history = ErrorHistory(first_at, last_at, next_at or first_at, quiet_since)
        history = history._replace(first_at=first_at, last_at=last_at)
        upsert(connection, error_tasks, [row._asdict() | history._asdict()])


def trim_errors(ledger: Ledger) -> None:
    """Delete the failures whose attempts are gone, and the entries that are too old or too many."""
    now = ledger.clock()
    with ledger.read() as connection:
        horizon = read_horizon(connection)
        count = sa.func.count()
        full = sa.select(_tasks.install).group_by(_tasks.install).having(count > MAX_ENTRIES)
        installs = connection.scalars(full).all()
    newest = sa.select(_tasks.key).order_by(_tasks.last_at.desc()).offset(MAX_ENTRIES)
    selects = [
        (error_tasks, sa.select(_tasks.key).where(_tasks.last_at < now - KEEP_SECONDS)),
        *((error_tasks, newest.where(_tasks.install == name)) for name in installs),
        (outages, sa.select(outages.c.key).where(outages.c.last_at < now - _DAY)),
        (
            error_attempts,
            # An attempt is deleted by when it began, which may be long before it ended.
            sa.select(error_attempts.c.key).where(
                error_attempts.c.ended_at < horizon + _DAY,
                ~sa.exists().where(attempts.c.key == error_attempts.c.key),
            ),
        ),
    ]
    for table, select in selects:
        with ledger.read() as connection:
            keys = connection.scalars(select).all()
        for start in range(0, len(keys), _BATCH):
            with ledger.write() as transaction:
                delete_rows(transaction.connection, table, keys[start : start + _BATCH])
