"""The tables through which the merge finds more of an attempt than its key gives.

They hold an id's later executions, a long attempt's archive pages, and both sides of each launch.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from podlight.ledger.database import KEYS, execute_in, upsert
from podlight.ledger.schema import archive_pages, executions, launches, records
from podlight.ledger.stored import decode_attempt, decode_claim, encode_attempt, encode_claim
from podlight.model.record import AttemptRecord, LaunchClaim

MAX_EXECUTIONS = 100
"""A fact is compared with an id's first execution and this many of its latest."""

_LAUNCHES_BY_ID = sa.select(launches).where(launches.c.launch_id.in_(KEYS))
_LAUNCHES_BY_POD = sa.select(launches).where(launches.c.pod_key.in_(KEYS))
_SELECT_EXECUTIONS = sa.select(executions.c.number, executions.c.first_key, executions.c.key).where(
    executions.c.first_key.in_(KEYS)
)
_ANY_EXECUTION = sa.select(executions.c.key).limit(1)


class LaunchRow(NamedTuple):
    """A pod that carries a launch id or, with a *claim*, one whose console claimed the id."""

    launch_id: str
    pod_key: str
    """In the install of the pod's own namespace."""
    at: float
    claim: LaunchClaim | None


def add_launches(connection: sa.Connection, new: Collection[LaunchRow]) -> list[LaunchRow]:
    """Store *new*, and return all the rows of their launch ids."""
    old = _load_launches(connection, _LAUNCHES_BY_ID, {row.launch_id for row in new})
    rows = {(row.launch_id, row.pod_key, bool(row.claim)): row for row in old}
    changed = {}
    for row in new:
        key = row.launch_id, row.pod_key, bool(row.claim)
        if key not in rows or (row != rows[key] and row.at <= rows[key].at):
            rows[key] = row
            changed[key] = {
                **row._asdict(),
                "claims": bool(row.claim),
                "claim": encode_claim(row.claim) if row.claim else None,
            }
    upsert(connection, launches, list(changed.values()))
    return list(rows.values())


def list_claims_made_in(connection: sa.Connection, pod_keys: Collection[str]) -> list[LaunchRow]:
    return [row for row in _load_launches(connection, _LAUNCHES_BY_POD, pod_keys) if row.claim]


def _load_launches(
    connection: sa.Connection, select: sa.Executable, values: Collection[str]
) -> list[LaunchRow]:
    return [
        LaunchRow(row.launch_id, row.pod_key, row.at, row.claim and decode_claim(row.claim))
        for row in execute_in(connection, select, values)
    ]


def add_execution(connection: sa.Connection, key: bytes, first_key: bytes, number: int) -> None:
    upsert(connection, executions, [{"key": key, "first_key": first_key, "number": number}])


def list_later_executions(connection: sa.Connection, first_keys: Collection[bytes]) -> list[bytes]:
    """List the keys of the executions that share their id with one of *first_keys*, by number."""
    if not first_keys or not connection.scalar(_ANY_EXECUTION):
        return []
    later = defaultdict(list)
    rows = execute_in(connection, _SELECT_EXECUTIONS, first_keys)
    for _, first_key, key in sorted(map(tuple, rows)):
        later[first_key].append(key)
    return [key for keys in later.values() for key in keys[-MAX_EXECUTIONS:]]


def save_pages(connection: sa.Connection, key: bytes, pages: Iterable[AttemptRecord]) -> None:
    rows = [
        {
            "key": key,
            "number": page.archived.pages + 1 if page.archived else 1,
            "record": encode_attempt(page),
        }
        for page in pages
    ]
    upsert(connection, archive_pages, rows)


def load_page(connection: sa.Connection, key: bytes, number: int) -> AttemptRecord:
    select = sa.select(archive_pages.c.record).filter_by(key=key, number=number)
    return decode_attempt(connection.execute(select).scalar_one())


def delete_unused_links(connection: sa.Connection, cutoff: float) -> None:
    """Delete the rows of attempts that are gone, and the launches from before *cutoff*."""
    for table in (executions, archive_pages):
        connection.execute(table.delete().where(~sa.exists().where(records.c.key == table.c.key)))
    connection.execute(launches.delete().where(launches.c.at < cutoff))
