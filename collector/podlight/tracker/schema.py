"""The tracker's tables in the ledger. Times are Unix seconds. A change here needs a migration."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, LargeBinary, Table, Text, text

from podlight.ledger.schema import metadata
from podlight.tracker.cost.charges import CostDimensions, Totals


def _list_figures() -> list[Column[Any]]:
    return [
        Column("day", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in CostDimensions._fields),
        *(Column(name, Double, nullable=False) for name in Totals._fields),
    ]


_metered = text("pod IS NOT NULL")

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
    Index("charges_pod", "pod", "at", sqlite_where=_metered, postgresql_where=_metered),
)
"""Each `Charge`, for as long as attempts are kept. `prices` is a checksum of those it was made at.
"""

days = Table(
    "days",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    *_list_figures(),
    Index("days_day", "day"),
)
"""The sum of a day's charges under each heading. `day` is the midnight at which it began."""

visits = Table(
    "visits",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("pod", Text, nullable=False),
    Column("until", Double, nullable=False),
    Column("visit", LargeBinary, nullable=False),
    Index("visits_pod", "pod", "until"),
)
"""Each `Visit` that is over, as MessagePack."""

meters = Table(
    "meters",
    metadata,
    Column("key", Text, primary_key=True),
    Column("booked_to", Double, nullable=False),
    Column("counted_to", Double, nullable=False),
    Column("done", Boolean, nullable=False),
)
"""For each of Airflow's own pods, the hours before which it is in the books and in the counters."""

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
