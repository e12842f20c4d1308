"""Keeps the charges, and the daily totals that are always their sum."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from podlight.config.tracker import Tracker
from podlight.ledger.counters import Counting
from podlight.ledger.database import upsert
from podlight.ledger.records import Change
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import attempts, pods
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.metrics import cost as metrics
from podlight.tracker import schema
from podlight.tracker.advice import take_sample
from podlight.tracker.cost.charges import Charge, CostDimensions, Totals, add_totals, charge_attempt
from podlight.tracker.cost.pricing import Cost
from podlight.tracker.periods import start_day
from podlight.tracker.storage import (
    delete_rows,
    hash_key,
    load_rows,
    read_time,
    write_time,
)

KEEP_DAYS = 398
"""Thirteen months, however long they are."""
BEGAN = "began"
"""The bookmark of when the books were opened."""
DETAIL = "detail"
"""The bookmark of the time before which only daily totals are left."""
_BATCH = 2000


def read_heading(row: Any) -> CostDimensions:
    return CostDimensions(*(getattr(row, name) for name in CostDimensions._fields))


def read_totals(row: Any) -> Totals:
    return Totals(*(getattr(row, name) for name in Totals._fields))


def count_cost(counters: Counting, heading: CostDimensions, totals: Totals) -> None:
    install = heading.install
    if heading.component:
        counters.add(metrics.COMPONENT_COST, (install, heading.component), totals.cost)
        counters.add(metrics.COST, (install, "components"), totals.cost)
        return
    counters.add(metrics.TASK_COST, (install, heading.dag_id, heading.task_id), totals.cost)
    for part in Cost._fields:
        counters.add(metrics.COST, (install, part), getattr(totals, part))


class CostStore:
    def __init__(self, settings: Tracker) -> None:
        self.prices = settings.prices
        self._zone = settings.load_zone()
        self._checksum = zlib.crc32(msgspec.msgpack.encode(self.prices, order="sorted"))

    def note_changes(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        """Charge an attempt as it settles. Later facts amend that, unless prices have changed."""
        over = [one for one in changes if one.progress.settled and one.summary.ended_at is not None]
        connection = transaction.connection
        old = load_rows(connection, schema.charges, [one.key for one in over if not one.settles])
        old = {key: row for key, row in old.items() if row.prices == self._checksum}
        new = {}
        for one in over:
            if one.settles or one.key in old:
                sample = take_sample(one.summary, self.prices)
                new[one.key] = charge = charge_attempt(one.summary, self.prices, sample)
                if one.settles:
                    count_cost(transaction.counters, charge.heading, charge.totals)
        self.replace(connection, old, new)

    def replace(
        self, connection: sa.Connection, old: Mapping[bytes, Any], new: Mapping[bytes, Charge]
    ) -> None:
        """Take the *old* rows of `charges` out of the books, and put the *new* charges in."""
        moves: defaultdict[tuple[float, CostDimensions], list[Totals]] = defaultdict(list)
        for row in old.values():
            moves[row.day, read_heading(row)].append(Totals(*(-one for one in read_totals(row))))
        rows = []
        for key, (at, heading, totals, sample, pod) in new.items():
            day = start_day(at, self._zone)
            moves[day, heading].append(totals)
            own = {"at": at, "prices": self._checksum, "sample": sample, "pod": pod}
            rows.append(_make_row(key, day, heading, totals) | own)
        delete_rows(connection, schema.charges, old.keys() - new.keys())
        upsert(connection, schema.charges, rows)

        places = {hash_key(*place): place for place in moves}
        for key, row in load_rows(connection, schema.days, places).items():
            moves[places[key]].append(read_totals(row))
        sums = {key: add_totals(moves[place]) for key, place in places.items()}
        empty = {key for key, one in sums.items() if not one.attempts and one.cost < 1e-12}
        delete_rows(connection, schema.days, empty)
        kept = [_make_row(key, *places[key], sums[key]) for key in sums.keys() - empty]
        upsert(connection, schema.days, kept)


def _make_row(key: bytes, day: float, heading: CostDimensions, totals: Totals) -> dict[str, Any]:
    return {"key": key, "day": day, **heading._asdict(), **totals._asdict()}


def trim_books(ledger: Ledger) -> None:
    """Details go when the ledger's attempts do. Daily totals stay for thirteen months."""
    with ledger.write() as transaction:
        connection, now = transaction.connection, transaction.now
        aged = now - ledger.settings.retention_days * 86400
        cutoff = max(aged, read_horizon(connection), read_time(connection, DETAIL))
        write_time(transaction, DETAIL, cutoff)
    stale: dict[sa.Table, sa.ColumnElement[bool]] = {
        schema.charges: schema.charges.c.at < cutoff,
        schema.visits: schema.visits.c.until < cutoff,
        schema.days: schema.days.c.day < now - (KEEP_DAYS + 1) * 86400,
        schema.meters: ~sa.exists().where(pods.c.key == schema.meters.c.key),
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
