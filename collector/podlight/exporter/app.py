"""Puts the exporter's parts together, and runs them until it is told to stop."""

import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import NamedTuple, Protocol

from podlight.allocator import tune_allocator
from podlight.config.settings import Settings
from podlight.exporter.api.access import Access
from podlight.exporter.api.routes import Api
from podlight.exporter.consumers import closing
from podlight.exporter.consumers.spans.service import Spans
from podlight.exporter.ingest import AttemptProcessor
from podlight.exporter.intake import SENDERS, FactBatcher
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.outbox import OutboxDispatcher
from podlight.exporter.precedence import Precedence
from podlight.exporter.sources.databases.outlet import Outlet
from podlight.exporter.sources.databases.service import Databases
from podlight.exporter.sources.kubernetes import Cluster
from podlight.exporter.tracking import Tracking
from podlight.ledger.retention import Extent, trim_ledger
from podlight.ledger.writer import Ledger, open_ledger
from podlight.model.facts import Fact
from podlight.model.metrics import Sample, Table
from podlight.model.metrics import exporter as metrics
from podlight.net.exposition import render
from podlight.net.server import serve
from podlight.tracker.cost.store import trim_books

log = logging.getLogger(__name__)
_HTTP_THREADS = SENDERS + 16


class Source(Protocol):
    """Works in threads of its own. `samples` is called for each scrape, and must do no I/O."""

    def start(self) -> None: ...
    def stop(self) -> None: ...
    def samples(self) -> Iterable[Sample]: ...


class Job(NamedTuple):
    """Runs in a thread of its own, at the start and then after each pause. Errors are counted."""

    name: str
    pause_seconds: float
    run: Callable[[], None]


class ExporterProcess:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._extent = Extent(0, None)
        self._version = version("podlight")
        self.health = health = SelfMetrics()
        self.precedence = Precedence()
        self.keeper = keeper = AttemptProcessor(settings, ledger, health, self.precedence)
        self._intake = FactBatcher(ledger, keeper, health)
        self.sources: list[Source] = []
        self.couriers = [
            OutboxDispatcher(ledger, health, closing.CHANNEL, closing.Delivery(settings, health))
        ]
        self.jobs = [
            Job("review", 0.5, keeper.review_due),
            Job("refill", 10, keeper.refill_open),
            Job("expiry", 600, keeper.forget_idle),
            Job("retention", 120, self._trim),
        ]
        self.cluster = None
        if settings.kubernetes:
            self.cluster = Cluster(settings, self._intake.submit, keeper.open_pods)
            self.sources.append(self.cluster)
            self.jobs.append(Job("kubernetes", 0.5, self.cluster.reconcile))
        outlet = Outlet(ledger, keeper)
        spans = Spans(settings, outlet, health)
        databases = Databases(settings, outlet, spans.note_run)
        self.sources += [spans, databases]
        keeper.on_change.append(spans.note_changes)
        if self.cluster:
            self.cluster.on_pod += [lambda *_: self.precedence.give_way(), databases.note_pod]
            self.cluster.on_list.append(databases.note_list)
        self.tracking = Tracking(settings, ledger, keeper, health)
        self.couriers.append(self.tracking.courier)
        self.jobs += [Job(name, *job) for name, job in self.tracking.jobs.items()]

    def submit(self, facts: Sequence[Fact]) -> None:
        """Return once *facts* are committed."""
        self._intake.submit(self.cluster.mark_reported(facts) if self.cluster else facts)

    def _trim(self) -> None:
        self._extent = trim_ledger(self._ledger, trim_books)

    def samples(self) -> Iterator[Sample | Table]:
        yield metrics.INFO, (self._version,), 1
        yield metrics.LEDGER_SIZE, (), self._extent.size_bytes
        yield metrics.LEDGER_LIMIT, (), self._settings.exporter.ledger_mib << 20
        if self._extent.oldest_at:
            yield metrics.LEDGER_OLDEST, (), self._extent.oldest_at
        yield from self.health.samples()
        yield from self.keeper.samples()
        yield from self.tracking.samples()
        for courier in self.couriers:
            yield from courier.samples()
        for source in self.sources:
            yield from source.samples()

    def _scrape(self) -> bytes:
        with self.precedence.take():
            return render(self.samples(), {"cluster": self._settings.cluster})

    @contextmanager
    def running(self, access: Access) -> Iterator[None]:
        api = Api(self._settings, access, self._ledger, self.health, self.submit, self._scrape)
        jobs = [*self.jobs, *(Job(one.channel, 0.5, one.run) for one in self.couriers)]
        with ExitStack() as stack:
            self._intake.start()
            stack.callback(self._intake.stop)
            stack.enter_context(
                serve(api.build_app(), self._settings.exporter.listen, _HTTP_THREADS)
            )
            stack.callback(self._finish_deliveries)
            stack.enter_context(self._repeating(jobs))
            for source in self.sources:
                source.start()
                stack.callback(source.stop)
            yield

    def _finish_deliveries(self) -> None:
        for courier in self.couriers:
            with self.health.guard(courier.channel):
                courier.finish()

    @contextmanager
    def _repeating(self, jobs: list[Job]) -> Iterator[None]:
        stopped = threading.Event()

        def repeat(job: Job) -> None:
            while not stopped.is_set():
                self.precedence.give_way()
                with self.health.guard(job.name):
                    job.run()
                stopped.wait(job.pause_seconds)

        threads = [threading.Thread(target=repeat, args=(job,), daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopped.set()
            for thread in threads:
                thread.join(5)


def run_exporter(settings: Settings) -> None:
    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    tune_allocator()
    access = Access(settings)
    with open_ledger(settings) as ledger, ExporterProcess(settings, ledger).running(access):
        gc.freeze()
        gc.set_threshold(50_000)  # A batch makes many objects, and next to no cycles.
        log.info("the exporter listens on %s", settings.exporter.listen)
        stopped.wait()
