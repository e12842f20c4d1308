"""Polls one database and its poolers in a thread of its own, so that it holds up no other."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from podlight.config.databases import Database
from podlight.exporter.ingest import Ingest
from podlight.exporter.sources.databases import connection_view
from podlight.exporter.sources.databases.connections import ServerView, read_server
from podlight.exporter.sources.databases.holders import Addresses, Holder, name_holders
from podlight.exporter.sources.databases.poolers import PoolerView, read_pooler
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.exporter.sources.databases.session import Session
from podlight.ledger.ownership import ALL_INSTALLS, OwnershipChanged
from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import digest_attempt
from podlight.model.errors import PodlightError
from podlight.model.facts import Fact
from podlight.model.facts.usage import Usage
from podlight.model.metrics import Sample
from podlight.model.metrics import databases as metrics

log = logging.getLogger(__name__)
_SHORT_PAUSE = 0.5


class _Poll(NamedTuple):
    """The result of reading one view."""

    ended_at: float
    seconds: float
    samples: list[Sample]
    problem: str = ""


class DatabasePoller:
    """Reads one database's views. *scheduler* is given for an install's metadata database."""

    def __init__(
        self,
        install: str,
        name: str,
        settings: Database,
        addresses: Addresses,
        ingest: Ingest,
        scheduler: SchedulerView | None = None,
    ) -> None:
        self._install, self._name, self._settings = install, name, settings
        self._addresses, self._ingest, self._scheduler = addresses, ingest, scheduler
        self._session = Session(settings, settings.timeout_seconds)
        self._consoles = [
            Session(pooler, settings.timeout_seconds, console=True) for pooler in settings.poolers
        ]
        self._views: dict[str, Callable[[], list[Sample]]] = {"connections": self._poll_server}
        if settings.poolers:
            self._views["pooler"] = self._poll_poolers
        if scheduler:
            self._views["scheduler"] = lambda: scheduler.poll(self._session)
        self._polls: dict[str, _Poll] = {}
        self._made_at = time.monotonic()
        self._owned = ALL_INSTALLS
        self._server: ServerView | None = None
        self._poolers: list[PoolerView] = []
        self._holders: dict[tuple[str, str], Holder] = {}
        self._peaks: dict[AttemptId, int] = {}

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            soon = not self._poll_if_owned() or (self._scheduler and self._scheduler.behind)
            stopping.wait(min(self._settings.interval_seconds, _SHORT_PAUSE if soon else math.inf))
        self.close()

    def _poll_if_owned(self) -> bool:
        """Return whether it polled. What it knew before another replica had the install is void."""
        with suppress(OwnershipChanged), self._ingest.pin() as owned:
            if not owned.has_kept(self._install, self._owned):
                self._polls, self._made_at, self._owned = {}, time.monotonic(), owned
                self.close()
                if self._scheduler:
                    self._scheduler.reset()
            if owned.has(self._install):
                self.poll()
                return True
        return False

    def close(self) -> None:
        for session in (self._session, *self._consoles):
            session.close()

    def poll(self) -> None:
        """Read every view once. A failure is logged when it begins, and shows in `samples`."""
        for view, read in self._views.items():
            began, samples, problem = time.monotonic(), [], ""
            before = self._polls[view].problem if view in self._polls else ""
            subject = f"install {self._install}, database {self._name}, {view} view"
            try:
                samples = read()
            except OwnershipChanged:
                raise
            except Exception as error:
                problem = str(error) or type(error).__name__
                if problem != before:
                    unexpected = not isinstance(error, PodlightError)
                    log.warning("%s: %s", subject, problem, exc_info=unexpected)
            if before and not problem:
                log.info("%s: working again", subject)
            now = time.monotonic()
            self._polls[view] = _Poll(now, now - began, samples, problem)

    def samples(self) -> Iterator[Sample]:
        """From the last poll, with no query. A poll that hangs counts as one that failed."""
        if not self._ingest.snapshot.owned.has_kept(self._install, self._owned):
            return
        settings = self._settings
        oldest = time.monotonic() - 2 * settings.interval_seconds - 4 * settings.timeout_seconds
        for view in self._views:
            labels, poll = (self._install, self._name, view), self._polls.get(view)
            if (poll.ended_at if poll else self._made_at) < oldest:
                yield metrics.DATABASE_UP, labels, 0
            elif poll:
                yield metrics.DATABASE_UP, labels, int(not poll.problem)
                yield metrics.DATABASE_POLL, labels, poll.seconds
                yield from poll.samples

    def _poll_server(self) -> list[Sample]:
        self._server = None
        self._server = read_server(self._session)
        held = () if self._consoles else self._find_holders(self._server, [])
        return self._label(*connection_view.measure_server(self._server), *held)

    def _poll_poolers(self) -> list[Sample]:
        before, self._poolers = self._poolers, [read_pooler(one) for one in self._consoles]
        # The server was read first, and may have listed a connection that a pooler has just closed.
        poolers = [*self._poolers, *(pooler._replace(clients=[]) for pooler in before)]
        held = self._find_holders(self._server, poolers) if self._server else ()
        return self._label(*connection_view.measure_poolers(self._poolers), *held)

    def _find_holders(self, server: ServerView, poolers: list[PoolerView]) -> Iterator[Sample]:
        install, now = self._install, time.time()
        running = {digest_attempt(one): one for one in self._ingest.list_open(install)}
        clients = connection_view.list_clients(server, poolers)
        self._holders = name_holders(install, clients, now, self._addresses, running, self._holders)
        counts = connection_view.count_attempts(install, self._holders.values())
        peaks = {one: count for one, count in counts.items() if count > self._peaks.get(one, 0)}
        if peaks:
            facts = [
                Fact(install=install, at=now, attempt=one, body=Usage(peak_connections=count))
                for one, count in peaks.items()
            ]
            self._ingest.commit(facts, (), {})
        self._peaks = {one: peaks.get(one) or self._peaks[one] for one in counts}
        return connection_view.measure_holders(install, self._holders.values())

    def _label(self, *samples: Sample) -> list[Sample]:
        subject = self._install, self._name
        return [(metric, (*subject, *labels), value) for metric, labels, value in samples]
