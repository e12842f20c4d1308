"""Declares the tracker's tables. Times are Unix seconds. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, LargeBinary, Table, Text

from podlight.ledger.schema import metadata, partial_index
from podlight.tracker.cost.charges import FIGURES, CostDimensions


def _list_figures() -> list[Column[Any]]:
    return [
        Column("day", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in CostDimensions._fields),
        *(Column(name, Double, nullable=False) for name in FIGURES),
    ]


def _declare_amounts(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("key", LargeBinary, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("amount", Double, nullable=False),
        sqlite_with_rowid=False,
    )


charges = Table(
    "charges",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("at", Double, nullable=False),
    Column("prices", BigInteger, nullable=False),
    Column("pod", Text),
    Column("sample", LargeBinary),
    *_list_figures(),
    Index("charges_at", "at"),
    partial_index("charges_pod", "pod", "at", where="pod IS NOT NULL"),
)
"""Each `Charge`, for as long as attempts are kept. An attempt's has that attempt's key.

`prices` is a checksum of the prices that it was made at.
"""

costs = _declare_amounts("costs")
"""The money of each charge: a row for each kind."""

days = Table(
    "days",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    *_list_figures(),
    Index("days_day", "day"),
)
"""The sum of a day's charges that have the same dimensions. `day` is its first midnight."""

day_costs = _declare_amounts("day_costs")
"""The money of each row of `days`."""

shared_intervals = Table(
    "shared_intervals",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("pod", Text, nullable=False),
    Column("until", Double, nullable=False),
    Column("usage", LargeBinary, nullable=False),
    Index("shared_intervals_pod", "pod", "until"),
)
"""Each `SharedPodInterval` that is over, as MessagePack."""

worker_hours = Table(
    "worker_hours",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("pod", "install", "queue")),
    *(
        Column(name, Double, nullable=False)
        for name in ("at", "starts", "start_seconds", "seconds", "idle_seconds")
    ),
    Index("worker_hours_at", "at"),
    Index("worker_hours_pod", "pod", "at"),
)
"""How each shared worker spent each hour. `queue` is that of most of its tasks then."""

allocations = Table(
    "allocations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("charged_to", Double, nullable=False),
    Column("counted_to", Double, nullable=False),
    Column("done", Boolean, nullable=False),
)
"""For each of Airflow's own pods, the hours before which it is charged, and counted."""

notices = Table(
    "notices",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("attempt", LargeBinary, nullable=False),
    Column("event", Text, nullable=False),
    Column("install", Text, nullable=False),
    Column("family", LargeBinary),
    Column("raised_at", Double),
    Column("notice", LargeBinary),
    Index("notices_attempt", "attempt"),
    Index("notices_raised", "raised_at"),
)
"""Each `Notice` that was ever raised. Once it is in the outbox, the last two columns are cleared.

`family` is shared by the instances of a mapped task in one run.
"""
