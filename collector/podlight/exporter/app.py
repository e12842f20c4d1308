"""Wires the exporter's stages together, and runs them until it is told to stop.

sources ──► ingest ──► events ──► consumers ──► outbox
"""

import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from typing import NamedTuple, Protocol

from podlight.allocator import tune_allocator
from podlight.config.settings import Settings
from podlight.exporter.api.access import Access
from podlight.exporter.api.routes import Api
from podlight.exporter.batching import FactBatcher
from podlight.exporter.consumers import closing
from podlight.exporter.consumers.baselines import BaselineConsumer
from podlight.exporter.consumers.cost import CostConsumer
from podlight.exporter.consumers.notices import Notifier
from podlight.exporter.consumers.runner import ConsumerRunner
from podlight.exporter.consumers.spans.consumer import SpanConsumer
from podlight.exporter.deadlines import DeadlineChecker
from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.error_gauges import ErrorGauges
from podlight.exporter.metrics.gauges import sample_snapshot
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.outbox import OutboxDispatcher
from podlight.exporter.runs import RunUpdater
from podlight.exporter.sources.databases.source import DatabaseSource
from podlight.exporter.sources.glue.recorder import trim_glue
from podlight.exporter.sources.glue.source import GlueSource
from podlight.exporter.sources.kubernetes import KubernetesSource
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed
from podlight.ledger.database import LedgerError
from podlight.ledger.events import delete_consumed
from podlight.ledger.retention import LedgerSize, trim_ledger
from podlight.ledger.runs import trim_runs
from podlight.ledger.task_runs import trim_task_runs
from podlight.ledger.writer import Ledger, open_ledger
from podlight.model.facts import Fact
from podlight.model.metrics import Sample, Table
from podlight.model.metrics import exporter as metrics
from podlight.model.metrics.cost import COST_INFO
from podlight.net.exposition import render
from podlight.net.http_server import serve
from podlight.tracker import sending
from podlight.tracker.cost.store import trim_tracker
from podlight.tracker.errors.recording import record_failures, trim_errors
from podlight.tracker.errors.tables import error_attempts
from podlight.tracker.report.schedule import ReportScheduler

log = logging.getLogger(__name__)


class Source(Protocol):
    """Works in threads of its own. `samples` is called for each scrape, and must do no I/O."""

    def start(self) -> None: ...
    def stop(self) -> None: ...
    def samples(self) -> Iterable[Sample]: ...


class BackgroundJob(NamedTuple):
    """Runs in a thread of its own, at the start and then after each pause. Errors are counted."""

    name: str
    pause_seconds: float
    run: Callable[[], None]


class ExporterProcess:
    """All of one exporter's parts. No thread runs, and no socket opens, before `running`."""

    def __init__(self, settings: Settings, ledger: Ledger, access: Access) -> None:
        self._settings = settings
        self._ledger = ledger
        self._access = access
        self._size = LedgerSize(0, None)
        self._version = version("podlight")
        self.stats = stats = SelfMetrics()
        self.ingest = ingest = Ingest(ledger, stats)
        self._batcher = FactBatcher(ingest.commit)

        stores = closing.StoreClient(settings, stats)
        routes = sending.RouteClient(settings.tracker.routes, stats)
        routes.check_routes()
        dispatch = partial(OutboxDispatcher, ledger, stats)
        self.dispatchers = [
            dispatch(closing.CHANNEL, stores.deliver, stores.release),
            dispatch(sending.CHANNEL, routes.deliver, batch=1, keep_seconds=sending.KEEP_SECONDS),
        ]

        cost = CostConsumer(settings.tracker, ledger, ingest, stats)
        notifier = Notifier(settings, ledger, ingest, stats, routes)
        self._spans = spans = SpanConsumer(settings, ingest, stats)
        feed = partial(ConsumerRunner, ledger, ingest, stats)
        closer = feed("closing", closing.ClosingConsumer(settings).consume, closing.TIMER)
        self.consumers = [
            closer,
            feed("cost", cost.consume),
            feed("baselines", BaselineConsumer(settings, ingest).consume),
            feed("errors", record_failures, error_attempts.c.due_at),
            *([feed("notices", notifier.consume)] if notifier.routes else []),
            *([feed("spans", spans.consume)] if spans.enabled else []),
        ]

        self._databases = DatabaseSource(settings, ingest, spans.add_run)
        glue = GlueSource(settings, ledger, ingest, stats)
        self._sources: list[Source] = [self._databases, glue]
        self._kubernetes = kubernetes = None
        if settings.kubernetes:
            self._kubernetes = kubernetes = KubernetesSource(
                settings,
                stats,
                lambda facts: self._batcher.submit(facts).result(),
                ingest.open_pods,
                self._track_addresses,
            )
            self._sources.append(kubernetes)

        self._runs = RunUpdater(ledger, ingest, stats)
        self._deadlines = DeadlineChecker(settings, ledger, ingest, stats, routes)
        self._error_gauges = ErrorGauges(settings, ledger)
        self.jobs = [
            *([BackgroundJob("kubernetes", 0.5, kubernetes.reconcile)] if kubernetes else []),
            BackgroundJob("settle", 0.5, ingest.settle_due),
            BackgroundJob("closing", 0.5, closer.run),
            # An attempt changes several times as it ends, and a longer pause takes those together.
            *(BackgroundJob(one.name, 2, one.run) for one in self.consumers if one is not closer),
            BackgroundJob("runs", 2, self._runs.run),
            BackgroundJob("deadlines", 10, self._deadlines.run),
            BackgroundJob("events", 10, self._delete_consumed),
            BackgroundJob("shared_pods", 30, cost.charge_shared_pods),
            BackgroundJob("thresholds", 5, notifier.check_running),
            BackgroundJob("digests", 1, notifier.post_digests),
            BackgroundJob("reports", 5, ReportScheduler(settings, ledger, routes).run),
            BackgroundJob("run_spans", 10, spans.close_idle_runs),
            *(BackgroundJob(f"{one.channel}_outbox", 0.5, one.run) for one in self.dispatchers),
            BackgroundJob("error_gauges", 30, self._error_gauges.measure),
            *([BackgroundJob("glue_gauges", 10, glue.measure_jobs)] if settings.glue else []),
            BackgroundJob("refill", 10, ingest.refill_snapshot),
            BackgroundJob("expiry", 600, ingest.expire_idle),
            BackgroundJob("retention", 120, self._trim),
            BackgroundJob("history_retention", 900, partial(trim_task_runs, ledger)),
        ]

    def _submit_from_agent(self, facts: Sequence[Fact]) -> Future[None]:
        source = self._kubernetes
        return self._batcher.submit(source.mark_reported(facts) if source else facts)

    def _track_addresses(self, change: Changed[Pod] | Listed) -> None:
        self._access.pods.apply(change)
        self._databases.track_addresses(change)

    def _delete_consumed(self) -> None:
        with self._ledger.write() as transaction:
            delete_consumed(transaction, [consumer.name for consumer in self.consumers])
        with self._ledger.read() as connection:
            for consumer in self.consumers:
                consumer.measure(connection)

    def _trim(self) -> None:
        self._size = trim_ledger(self._ledger, trim_tracker)
        trim_runs(self._ledger)
        trim_glue(self._ledger)
        trim_errors(self._ledger)
        self._deadlines.trim()

    def samples(self) -> Iterator[Sample | Table]:
        """These come from memory alone, so a stalled ledger does not delay a scrape."""
        yield metrics.INFO, (self._version,), 1
        yield COST_INFO, (self._settings.tracker.prices.currency,), 1
        yield metrics.LEDGER_SIZE, (), self._size.size_bytes
        yield metrics.LEDGER_LIMIT, (), self._settings.exporter.ledger_mib << 20
        if self._size.oldest_at:
            yield metrics.LEDGER_OLDEST, (), self._size.oldest_at
        yield from sample_snapshot(self.ingest.snapshot, self._settings, self._ledger.clock())
        yield from self.stats.samples()
        yield from self._error_gauges.samples
        yield from self._deadlines.samples()
        for parts in (self.consumers, self.dispatchers, self._sources):
            for part in parts:
                yield from part.samples()

    @contextmanager
    def running(self) -> Iterator[None]:
        settings = self._settings
        api = Api(settings, self._access, self._ledger, self.stats, self._submit_from_agent)
        routes = api.build_routes(lambda: render(self.samples(), {"cluster": settings.cluster}))

        def report(error: Exception) -> None:
            self.stats.report("ledger" if isinstance(error, LedgerError) else "api", error)

        with ExitStack() as stack:
            self._batcher.start()
            stack.callback(self._batcher.stop)
            stack.callback(self._spans.close)
            stack.enter_context(self._repeating())
            stack.enter_context(serve(routes, settings.exporter.listen, report=report))
            for source in self._sources:
                source.start()
                stack.callback(source.stop)
            yield

    @contextmanager
    def _repeating(self) -> Iterator[None]:
        stopped = threading.Event()

        def repeat(job: BackgroundJob) -> None:
            self.stats.add(metrics.ERRORS, (job.name,), 0)
            while not stopped.is_set():
                with self.stats.guard(job.name):
                    job.run()
                stopped.wait(job.pause_seconds)

        def finish() -> None:
            for thread in threads:
                thread.join()
            stages = self._runs.finish, *(one.run for one in self.consumers)
            for last in (*stages, *(one.finish for one in self.dispatchers)):
                with self.stats.guard("shutdown"):
                    last()

        threads = [threading.Thread(target=repeat, args=(job,), daemon=True) for job in self.jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopped.set()
            # What a stalled ledger leaves undone is done at the next start.
            finishing = threading.Thread(target=finish, daemon=True)
            finishing.start()
            finishing.join(10)


def run_exporter(settings: Settings) -> None:
    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    tune_allocator()
    access = Access(settings)
    with open_ledger(settings) as ledger, ExporterProcess(settings, ledger, access).running():
        gc.freeze()
        gc.set_threshold(50_000)  # A batch makes many objects, and next to no cycles.
        log.info("the exporter listens on %s", settings.exporter.listen)
        while not stopped.wait(0.5):
            ledger.check_owner()
