"""Stores charges and their daily totals, and says how the cost counters follow them."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.config.tracker import Tracker
from podlight.ledger.counters import Increment
from podlight.ledger.database import KEYS, delete_rows, execute_in, load_rows, upsert
from podlight.ledger.records import Change
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import attempts, pods
from podlight.ledger.writer import Ledger
from podlight.model import glue
from podlight.model.metrics import Metric
from podlight.model.metrics import cost as metrics
from podlight.tracker import schema
from podlight.tracker.advice import take_sample
from podlight.tracker.cost.charges import (
    FIGURES,
    Charge,
    CostDimensions,
    Totals,
    add_totals,
    charge_attempt,
)
from podlight.tracker.cost.pricing import Cost
from podlight.tracker.periods import start_day
from podlight.tracker.schema import charges, costs, day_costs, days
from podlight.tracker.storage import hash_key, read_time, write_time

KEEP_DAYS = 398
"""Thirteen months, however long they are."""
BEGAN = "began"
"""The bookmark of when cost was first recorded."""
DETAIL = "detail"
"""The bookmark of the time before which only daily totals are left."""
_BATCH = 2000
_ROUNDING = 1e-12
_SELDOM_ATTEMPTS = 28
_AMOUNTS = {charges: costs, days: day_costs}
_DELETE_EMPTY = (
    day_costs.delete().where(
        day_costs.c.key.in_(KEYS), sa.func.abs(day_costs.c.amount) < _ROUNDING
    ),
    days.delete().where(
        days.c.key.in_(KEYS),
        days.c.attempts == 0,
        ~sa.exists().where(day_costs.c.key == days.c.key),
    ),
)


class SavedCharge(NamedTuple):
    """A charge in the ledger, with its day and the checksum of the prices that it was made at."""

    charge: Charge
    day: float
    prices: int


def read_charges(connection: sa.Connection, rows: Sequence[Any]) -> dict[bytes, SavedCharge]:
    """Return *rows* of the table `charges` with their amounts, by key."""
    amounts: defaultdict[bytes, dict[str, float]] = defaultdict(dict)
    for key, kind, amount in load_rows(connection, costs, [row.key for row in rows]):
        amounts[key][kind] = amount
    saved, width = {}, len(CostDimensions._fields)
    for key, at, prices, pod, sample, day, *rest in rows:
        totals = Totals(*rest[width:])._replace(amounts=amounts[key])
        charge = Charge(at, CostDimensions(*rest[:width]), totals, sample, pod)
        saved[key] = SavedCharge(charge, day, prices)
    return saved


def sum_charges(
    connection: sa.Connection,
    table: sa.Table,
    names: Sequence[str],
    conditions: Sequence[sa.ColumnElement[bool]],
) -> list[tuple[Any, Totals]]:
    """Add up `charges` or `days` by the columns in *names*. The same values may come again."""
    keys, money, width = [table.c[name] for name in names], _AMOUNTS[table].c, len(names)
    own, total = money.key == table.c.key, sa.func.sum
    # To look up the common kinds takes half as long as to sort a row for each.
    common = (sa.select(money.amount).where(own, money.kind == kind) for kind in Cost._fields)
    amounts = (sa.func.coalesce(total(one.scalar_subquery()), 0.0) for one in common)
    select = sa.select(*keys, *(total(table.c[name]) for name in FIGURES), *amounts)
    sums, end = [], width + len(FIGURES)
    for row in connection.execute(select.where(*conditions).group_by(*keys)):
        by_kind = dict(zip(Cost._fields, row[end:], strict=True))
        sums.append((row[:width], Totals._make((*row[width:end], by_kind))))
    others = sa.select(*keys, money.kind, total(money.amount)).where(own, *conditions)
    others = others.where(money.kind.not_in(Cost._fields)).group_by(*keys, money.kind)
    for *values, kind, amount in connection.execute(others):
        sums.append((tuple(values), Totals(amounts={kind: amount})))
    return sums


def count_difference(old: Iterable[Charge], new: Iterable[Charge]) -> list[Increment]:
    """Return what the cost counters gain, or owe back, when *new* charges replace *old* ones."""
    sums: defaultdict[tuple[Metric, tuple[str, ...]], float] = defaultdict(float)
    for sign, some in ((-1, old), (1, new)):
        for _, dimensions, totals, _, _ in some:
            install, cost = dimensions.install, sign * totals.cost
            if dimensions.component == glue.COST_COMPONENT:
                sums[metrics.COST, (install, glue.COST_KIND)] += cost
                continue
            if dimensions.component:
                sums[metrics.COMPONENT_COST, (install, dimensions.component)] += cost
                sums[metrics.COST, (install, "components")] += cost
                continue
            sums[metrics.TASK_COST, dimensions[:3]] += cost
            for kind in {*Cost._fields, *totals.amounts}:
                sums[metrics.COST, (install, kind)] += sign * totals.amounts.get(kind, 0)
    return [(metric, labels, amount) for (metric, labels), amount in sums.items()]


class CostStore:
    """Writes charges so that the daily totals are always their sum."""

    def __init__(self, settings: Tracker) -> None:
        self.prices = settings.prices
        self._zone = settings.load_zone()
        self._checksum = zlib.crc32(msgspec.msgpack.encode(self.prices, order="sorted"))

    def charge_attempts(
        self, connection: sa.Connection, changes: Sequence[Change]
    ) -> list[Increment]:
        """Charge an attempt once it settles. Later facts amend that, unless prices have changed."""
        over = [one for one in changes if one.progress.settled and one.summary.ended_at is not None]
        saved = read_charges(connection, load_rows(connection, charges, [one.key for one in over]))
        trimmed_to = read_time(connection, DETAIL) if over else 0
        # An older charge was kept only for its sample, and is of an earlier attempt of that id.
        earlier = {key for key, one in saved.items() if one.charge.at < trimmed_to}
        new = {}
        for key, _, _, summary, _, settles in over:
            old = None if key in earlier else saved.get(key)
            amends = old.prices == self._checksum if old else (summary.ended_at or 0) >= trimmed_to
            if settles or amends:
                charge = charge_attempt(summary, self.prices, take_sample(summary, self.prices))
                if not old or old.charge != charge:
                    new[key] = charge
        replaced = {key: one for key, one in saved.items() if key in new and key not in earlier}
        delete_rows(connection, costs, earlier & new.keys())
        self.replace(connection, replaced, new)
        return count_difference((one.charge for one in replaced.values()), new.values())

    def replace(
        self,
        connection: sa.Connection,
        old: Mapping[bytes, SavedCharge],
        new: Mapping[bytes, Charge],
    ) -> None:
        """Take the *old* charges out, and put the *new* ones in."""
        moves: defaultdict[tuple[float, CostDimensions], list[Totals]] = defaultdict(list)
        for (_, dimensions, totals, _, _), day, _ in old.values():
            negative = {kind: -amount for kind, amount in totals.amounts.items()}
            figures = (-getattr(totals, name) for name in FIGURES)
            moves[day, dimensions].append(Totals._make((*figures, negative)))
        emptied = [hash_key(*place) for place in moves]
        rows = []
        for key, (at, dimensions, totals, sample, pod) in new.items():
            day = start_day(at, self._zone)
            moves[day, dimensions].append(totals)
            own = {"at": at, "prices": self._checksum, "sample": sample, "pod": pod}
            rows.append(_make_row(key, day, dimensions, totals) | own)
        delete_rows(connection, costs, old)
        delete_rows(connection, charges, old.keys() - new.keys())
        upsert(connection, charges, rows)
        upsert(connection, costs, _list_amounts(rows))

        sums = [_make_row(hash_key(*at), *at, add_totals(some)) for at, some in moves.items()]
        upsert(connection, days, sums, add=FIGURES)
        upsert(connection, day_costs, _list_amounts(sums), add=("amount",))
        for delete in _DELETE_EMPTY:
            execute_in(connection, delete, emptied)


def _make_row(key: bytes, day: float, dimensions: CostDimensions, totals: Totals) -> dict[str, Any]:
    return {"key": key, "day": day, **dimensions._asdict(), **totals._asdict()}


def _list_amounts(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"key": row["key"], "kind": kind, "amount": amount}
        for row in rows
        for kind, amount in row["amounts"].items()
    ]


def trim_tracker(ledger: Ledger) -> None:
    """Delete details when the ledger's attempts go, and daily totals after thirteen months.

    A task that seldom runs keeps its samples as long as the totals, or it could get no advice.
    """
    with ledger.write() as transaction:
        connection, now = transaction.connection, transaction.now
        aged = now - ledger.settings.retention_days * 86400
        cutoff = max(aged, read_horizon(connection), read_time(connection, DETAIL))
        write_time(transaction, DETAIL, cutoff)
    oldest, task = now - (KEEP_DAYS + 1) * 86400, CostDimensions._fields[:3]
    frequent = (
        sa.select(*days.c[task])
        .where(days.c.day >= cutoff - 86400)
        .group_by(*days.c[task])
        .having(sa.func.sum(days.c.attempts) >= _SELDOM_ATTEMPTS)
    )
    unneeded = charges.c.sample.is_(None) | (charges.c.at < oldest)
    stale: dict[sa.Table, sa.ColumnElement[bool]] = {
        charges: (charges.c.at < cutoff) & (unneeded | sa.tuple_(*charges.c[task]).in_(frequent)),
        days: days.c.day < oldest,
        schema.shared_intervals: schema.shared_intervals.c.until < cutoff,
        schema.worker_hours: schema.worker_hours.c.at < cutoff,
        schema.allocations: ~sa.exists().where(pods.c.key == schema.allocations.c.key),
        schema.notices: schema.notices.c.raised_at.is_(None)
        & ~sa.exists().where(attempts.c.key == schema.notices.c.attempt),
    }
    for table, condition in stale.items():
        while True:
            with ledger.read() as connection:
                select = sa.select(table.c.key).where(condition).limit(_BATCH)
                keys = connection.scalars(select).all()
            if not keys:
                break
            with ledger.write() as transaction:
                delete_rows(transaction.connection, table, keys)
                if table in _AMOUNTS:
                    delete_rows(transaction.connection, _AMOUNTS[table], keys)
