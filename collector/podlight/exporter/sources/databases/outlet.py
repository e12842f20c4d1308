"""The ledger, as the database readers use it."""

from collections.abc import Iterable, Mapping, Sequence

from podlight.exporter.ingest import AttemptProcessor
from podlight.ledger.writer import Ledger, read_bookmark
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.metrics import Metric

Increment = tuple[Metric, tuple[str, ...], float]
_FACTS_PER_TRANSACTION = 1000


class Outlet:
    """Any thread may use it."""

    def __init__(self, ledger: Ledger, keeper: AttemptProcessor) -> None:
        self._ledger = ledger
        self._keeper = keeper

    def list_open(self, install: str) -> Iterable[AttemptId]:
        return [one.attempt for one in self._keeper.open_attempts() if one.install == install]

    def read_bookmark(self, name: str) -> bytes | None:
        with self._ledger.read() as connection:
            return read_bookmark(connection, name)

    def commit(
        self, facts: Sequence[Fact], increments: Iterable[Increment], bookmarks: Mapping[str, bytes]
    ) -> None:
        """Facts may come twice, so they go first. The counts go together with the bookmarks."""
        for start in range(0, len(facts), _FACTS_PER_TRANSACTION):
            with self._ledger.write() as transaction:
                self._keeper.merge(transaction, facts[start : start + _FACTS_PER_TRANSACTION])
        if bookmarks:
            with self._ledger.write() as transaction:
                for increment in increments:
                    transaction.counters.add(*increment)
                for name, value in bookmarks.items():
                    transaction.set_bookmark(name, value)
