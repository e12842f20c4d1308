"""Says which installs an exporter owns: those whose records it alone writes, and whose series it
serves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from podlight.ledger.database import LedgerError
from podlight.ledger.schema import attempts, metadata

LEADER = "*"
"""Whoever owns this name runs the jobs that belong to no single install."""

exporters = sa.Table(
    "exporters",
    metadata,
    sa.Column("token", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("seen_at", sa.Double),
    sa.Column("ready", sa.Boolean, nullable=False),
)
"""The fencing token of each exporter that may write. To delete its row fences it off.

`seen_at` is a replica's last heartbeat, by PostgreSQL's clock. A lone exporter has none. Only a
replica that is `ready` is given installs.
"""

owners = sa.Table(
    "owners",
    metadata,
    sa.Column("install", sa.Text, primary_key=True),
    sa.Column("token", sa.BigInteger, nullable=False),
    sa.Column("placed_with", sa.Text),
)
"""Each install's replica. It has none if the token is not in `exporters`.

Installs with the same `placed_with` go to one replica, since one has launched pods in another.
"""


class OwnershipChanged(LedgerError):
    """The work was for installs that the replica does not own now. Their owner will do it."""

    def __init__(self) -> None:
        super().__init__("installs are moving between the exporter's replicas")


@dataclass(frozen=True, eq=False)
class Ownership:
    """What an exporter owns at one time. Each change makes a new object, so compare with `is`."""

    terms: Mapping[str, int] | None = None
    """For each install, a number that changes whenever it is acquired. None stands for all."""

    def has(self, install: str) -> bool:
        return self.terms is None or install in self.terms

    def has_kept(self, install: str, earlier: "Ownership") -> bool:
        """Return whether the install was owned all the time since *earlier*."""
        if self.terms is None or earlier.terms is None:
            return self is earlier
        return install in self.terms and self.terms[install] == earlier.terms.get(install)

    def match(self, install: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        """Return the condition that a column names an owned install."""
        if self.terms is None:
            return sa.true()
        return install == sa.any_(sa.literal(list(self.terms), sa.ARRAY(sa.Text)))

    def match_attempt(self, key: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
        """The same for a column of attempts' keys. A deleted attempt's is the leader's."""
        if self.terms is None:
            return sa.true()
        install = sa.select(attempts.c.install).where(attempts.c.key == key).scalar_subquery()
        return self.match(sa.func.coalesce(install, LEADER))


ALL_INSTALLS = Ownership()
