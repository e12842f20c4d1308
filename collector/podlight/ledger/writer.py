"""The ledger as its one writer holds it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.config.settings import Settings
from podlight.ledger import schema
from podlight.ledger.counters import Counters, Counting
from podlight.ledger.database import explain_errors, find_url, own_ledger, upsert


class Transaction:
    """All that is done through this is committed together, or not at all."""

    def __init__(self, connection: sa.Connection, counters: Counters, now: float) -> None:
        self.connection = connection
        self.now = now
        self.counters = Counting(counters, now)
        self.after_commit: list[Callable[[], None]] = []

    def set_bookmark(self, name: str, value: bytes) -> None:
        upsert(self.connection, schema.bookmarks, [{"name": name, "value": value}])


def read_bookmark(connection: sa.Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(
        sa.select(schema.bookmarks.c.value).filter_by(name=name)
    )
    return value


class Ledger:
    """Any thread may use it. Both `read` and `write` raise `LedgerError` if the database fails."""

    def __init__(self, engine: sa.Engine, settings: Exporter, clock: Callable[[], float]) -> None:
        self.settings = settings
        self.clock = clock
        self._engine = engine
        self._writing = threading.Lock()
        self._unsure = False
        with self.read() as connection:
            self.counters = Counters(connection, settings, clock())
        self.on_reload: list[Callable[[sa.Connection], None]] = []
        """They rebuild what is kept in memory, after a commit that may or may not have held."""

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with explain_errors(self._engine.url), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """One transaction at a time. Facts wait meanwhile, so do nothing slow in it."""
        with self._writing, self.read() as connection:
            if self._unsure:
                self.counters = Counters(connection, self.settings, self.clock())
                for reload in self.on_reload:
                    reload(connection)
                self._unsure = False
            transaction = Transaction(connection, self.counters, self.clock())
            yield transaction
            transaction.counters.save(connection)
            self._unsure = True
            connection.commit()
            transaction.counters.publish()
            for callback in transaction.after_commit:
                callback()
            self._unsure = False


@contextmanager
def open_ledger(settings: Settings, clock: Callable[[], float] = time.time) -> Iterator[Ledger]:
    with own_ledger(find_url(settings)) as engine:
        yield Ledger(engine, settings.exporter, clock)
