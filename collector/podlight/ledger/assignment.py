"""Divides the installs among the replicas: evenly by number, and with few moves.

Every replica makes the same plan from the same rows. It carries out the moves of its own installs,
and of those that have no owner.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from podlight.ledger.database import upsert
from podlight.ledger.events import cursors, events
from podlight.ledger.inbox import inbox
from podlight.ledger.ownership import LEADER, exporters, owners
from podlight.ledger.runs import due_runs
from podlight.ledger.schema import attempts, metadata, pods, tallies

_NOBODY = 0
_REGISTER = (
    f"INSERT INTO owners (install, token) SELECT unnest(%s::text[]), {_NOBODY} "
    "ON CONFLICT DO NOTHING"
)


class Assignment(NamedTuple):
    """The live replicas' tokens, and the rows of `owners`."""

    replicas: frozenset[int]
    tokens: Mapping[str, int]
    groups: Mapping[str, str] = {}
    """The `placed_with` of each install that has one."""

    def list_owned(self, token: int) -> set[str]:
        return {install for install, owner in self.tokens.items() if owner == token}

    def list_moves(self, token: int) -> dict[str, int]:
        """Return the new owner of each install that the replica *token* is to move."""
        return {
            install: target
            for install, target in self.plan().items()
            if (owner := self.tokens[install]) != target
            if owner == token or owner not in self.replicas
        }

    def plan(self) -> dict[str, int]:
        """Return the replica that should own each install. A leader stays while it lives."""
        if not self.replicas:
            return {}
        members = defaultdict(list)
        for install in sorted(self.tokens.keys() - {LEADER}):
            members[self.groups.get(install, install)].append(install)
        placed: dict[int, list[list[str]]] = {token: [] for token in sorted(self.replicas)}
        sizes, unowned = dict.fromkeys(placed, 0), []

        def place(group: list[str], token: int) -> None:
            placed[token].append(group)
            sizes[token] += len(group)

        for group in sorted(members.values(), key=len, reverse=True):
            if held := Counter(t for one in group if (t := self.tokens[one]) in placed):
                place(group, held.most_common(1)[0][0])
            else:
                unowned.append(group)
        for group in unowned:
            place(group, min(sizes, key=sizes.__getitem__))
        while move := _find_move(placed, sizes):
            source, group, target = move
            placed[source].remove(group)
            sizes[source] -= len(group)
            place(group, target)

        plan = {one: token for token, groups in placed.items() for group in groups for one in group}
        if (leader := self.tokens.get(LEADER)) is not None:
            plan[LEADER] = leader if leader in placed else min(sizes, key=sizes.__getitem__)
        return plan


def _find_move(
    placed: Mapping[int, list[list[str]]], sizes: Mapping[int, int]
) -> tuple[int, list[str], int] | None:
    """Return a replica, its smallest group and another replica, if that move evens them out."""
    target = min(sizes, key=sizes.__getitem__)
    for source in sorted(sizes, key=sizes.__getitem__, reverse=True):
        group = min(placed[source], key=len, default=None)
        if group and len(group) < sizes[source] - sizes[target]:
            return source, group, target
    return None


def read_assignment(connection: sa.Connection) -> Assignment:
    rows = connection.execute(owners.select()).all()
    return Assignment(
        frozenset(connection.scalars(sa.select(exporters.c.token).where(exporters.c.ready))),
        {install: token for install, token, _ in rows},
        {install: group for install, _, group in rows if group},
    )


def register_installs(connection: sa.Connection, installs: Collection[str]) -> None:
    """Add those that have no row yet, with no owner."""
    connection.exec_driver_sql(_REGISTER, (list(installs),))


def list_stored_installs(connection: sa.Connection) -> set[str]:
    """Return every install that a table names. This reads the whole ledger."""
    tables = (one for one in metadata.tables.values() if "install" in one.c and one is not owners)
    return set(connection.scalars(sa.union(*(sa.select(one.c.install) for one in tables))))


def forget_installs(connection: sa.Connection, installs: Collection[str]) -> set[str]:
    """Delete the rows of those *installs* for which an owner has no work left, and return them."""
    unused = set(installs)
    for table in (attempts, tallies, inbox, events, due_runs, pods):
        stored = sa.exists().where(table.c.install == owners.c.install)
        select = sa.select(owners.c.install).where(owners.c.install.in_(unused), ~stored)
        unused = set(connection.scalars(select))
    for table in (owners, cursors):
        connection.execute(table.delete().where(table.c.install.in_(unused)))
    return unused


def link_installs(connection: sa.Connection, pairs: Iterable[tuple[str, str]]) -> None:
    """Have both installs of each pair, and all that are linked to them, go to one replica."""
    group = sa.func.coalesce(owners.c.placed_with, owners.c.install)
    for pair in pairs:
        register_installs(connection, pair)
        names = connection.scalars(sa.select(group).where(owners.c.install.in_(pair))).all()
        connection.execute(owners.update().where(group.in_(names)).values(placed_with=min(names)))


def save_moves(connection: sa.Connection, assignment: Assignment, moves: Mapping[str, int]) -> None:
    rows = [
        {"install": install, "token": token, "placed_with": assignment.groups.get(install)}
        for install, token in moves.items()
    ]
    upsert(connection, owners, rows)
