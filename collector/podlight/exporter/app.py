"""Wires the exporter's stages together, and runs them until it is told to stop.

sources ──► ingest ──► events ──► consumers ──► outbox
"""

import gc
import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from itertools import count
from typing import Protocol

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
from podlight.exporter.jobs import BackgroundJob, repeat_jobs
from podlight.exporter.metrics.error_gauges import ErrorGauges
from podlight.exporter.metrics.gauges import sample_snapshot
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.outbox import OutboxDispatcher
from podlight.exporter.replica import Replica, apply_updates, empty_inbox, merge_inbox
from podlight.exporter.runs import RunUpdater
from podlight.exporter.sources.databases.source import DatabaseSource
from podlight.exporter.sources.glue.recorder import trim_glue
from podlight.exporter.sources.glue.source import GlueSource
from podlight.exporter.sources.kubernetes import KubernetesSource
from podlight.exporter.sources.pod_events import UnownedChanges
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed
from podlight.ledger.database import LedgerError, LedgerInUse
from podlight.ledger.events import delete_consumed
from podlight.ledger.ownership import LEADER
from podlight.ledger.retention import LedgerSize, trim_ledger
from podlight.ledger.runs import trim_runs
from podlight.ledger.shared import SharedLedger
from podlight.ledger.task_runs import trim_task_runs
from podlight.ledger.writer import Ledger, open_ledger
from podlight.model.facts import Fact
from podlight.model.metrics import Sample, Table
from podlight.model.metrics import exporter as metrics
from podlight.model.metrics.cost import COST_INFO
from podlight.net.exposition import render
from podlight.net.http_routes import probe_route
from podlight.net.http_server import serve
from podlight.tracker import sending
from podlight.tracker.cost.store import trim_tracker
from podlight.tracker.errors.recording import record_failures, trim_errors
from podlight.tracker.errors.tables import error_attempts
from podlight.tracker.report.schedule import ReportScheduler

log = logging.getLogger(__name__)
_TICKS_PER_COLLECTION = 60


class Source(Protocol):
    """Works in threads of its own."""

    def start(self) -> None: ...
    def stop(self) -> None: ...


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
        self.replica = replica = None
        if isinstance(ledger, SharedLedger):
            self.replica = replica = Replica(settings, ledger, ingest, stats, self._knows_pods)
        self._batcher = FactBatcher(replica.commit if replica else ingest.commit)

        stores = closing.StoreClient(settings, stats)
        routes = sending.RouteClient(settings.tracker.routes, stats)
        routes.check_routes()
        dispatch = partial(OutboxDispatcher, ledger, stats)
        self.dispatchers = [
            dispatch(
                closing.CHANNEL, stores.deliver, stores.release, find_owner=closing.find_install
            ),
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
        self._glue = glue = GlueSource(settings, ledger, ingest, stats)
        self._sources: list[Source] = [self._databases, glue]
        self._kubernetes = kubernetes = None
        if settings.kubernetes:
            self._kubernetes = kubernetes = KubernetesSource(
                settings,
                stats,
                lambda facts: self._batcher.submit(facts).result(),
                ingest.open_pods,
                self._track_addresses,
                UnownedChanges(ledger, replica.request_owner) if replica else None,
            )
            self._sources.append(kubernetes)

        self._runs = RunUpdater(ledger, ingest, stats)
        self._deadlines = DeadlineChecker(settings, ledger, ingest, stats, routes)
        self._error_gauges = ErrorGauges(settings, ledger)
        self.jobs = [
            *(
                [BackgroundJob("kubernetes", 0.5, kubernetes.reconcile, "process")]
                if kubernetes
                else []
            ),
            BackgroundJob("settle", 0.5, ingest.settle_due),
            BackgroundJob("closing", 0.5, closer.run),
            # An attempt changes several times as it ends, and a longer pause takes those together.
            *(BackgroundJob(one.name, 2, one.run) for one in self.consumers if one is not closer),
            BackgroundJob("runs", 2, self._runs.run),
            BackgroundJob("deadlines", 10, self._deadlines.run, "leader"),
            BackgroundJob("events", 10, self._delete_consumed),
            BackgroundJob("shared_pods", 30, cost.charge_shared_pods),
            BackgroundJob("thresholds", 5, notifier.check_running),
            BackgroundJob("digests", 1, notifier.post_digests),
            BackgroundJob("reports", 5, ReportScheduler(settings, ledger, routes).run, "leader"),
            BackgroundJob("run_spans", 10, spans.close_idle_runs),
            *(BackgroundJob(f"{one.channel}_outbox", 0.5, one.run) for one in self.dispatchers),
            BackgroundJob("error_gauges", 30, self._error_gauges.measure, "leader"),
            *(
                [BackgroundJob("glue_gauges", 10, glue.measure_jobs, "leader")]
                if settings.glue
                else []
            ),
            BackgroundJob("refill", 10, ingest.refill_snapshot),
            BackgroundJob("expiry", 600, ingest.expire_idle),
            BackgroundJob("retention", 120, self._trim, "leader"),
            BackgroundJob("history_retention", 900, partial(trim_task_runs, ledger), "leader"),
        ]
        if replica:
            self.jobs += [
                BackgroundJob("heartbeat", 0.5, replica.beat, "process"),
                BackgroundJob("rebalance", 0.5, replica.rebalance, "process"),
                BackgroundJob("inbox", 0.1, partial(merge_inbox, ledger, stats, self._commit)),
                BackgroundJob("idle_installs", 3600, replica.forget_idle),
                BackgroundJob("inbox_updates", 1, partial(apply_updates, ledger, ingest)),
            ]
        else:
            empty_inbox(ledger, ingest, stats)

    def _submit_from_agent(self, facts: Sequence[Fact]) -> Future[None]:
        source = self._kubernetes
        return self._batcher.submit(source.mark_reported(facts) if source else facts)

    def _commit(self, facts: Sequence[Fact]) -> None:
        self._submit_from_agent(facts).result()

    def _knows_pods(self) -> bool:
        return self._access.pods.listed or not self._kubernetes

    def _track_addresses(self, change: Changed[Pod] | Listed) -> None:
        self._access.pods.apply(change)
        self._databases.track_addresses(change)

    def _delete_consumed(self) -> None:
        with self._ledger.write() as transaction:
            delete_consumed(
                transaction, [consumer.name for consumer in self.consumers], self._ledger.owned
            )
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
        yield metrics.LEDGER_LIMIT, (), self._settings.exporter.ledger_mib << 20
        yield from self.stats.samples()
        yield from self._kubernetes.samples() if self._kubernetes else ()
        yield from self.replica.samples() if self.replica else ()
        if not self._ledger.has_lease():
            return
        snapshot = self.ingest.snapshot
        yield from sample_snapshot(snapshot, self._settings, self._ledger.clock())
        yield from self._databases.samples()
        for consumer in self.consumers:
            yield from consumer.samples()
        if snapshot.owned.has(LEADER):
            yield metrics.LEDGER_SIZE, (), self._size.size_bytes
            if self._size.oldest_at:
                yield metrics.LEDGER_OLDEST, (), self._size.oldest_at
            yield from self._error_gauges.samples
            yield from self._deadlines.samples()
            yield from self._glue.samples()
            for dispatcher in self.dispatchers:
                yield from dispatcher.samples()

    @contextmanager
    def running(self) -> Iterator[None]:
        settings = self._settings
        receiver = self.replica.receiver if self.replica else None
        submit = receiver.submit if receiver else self._submit_from_agent
        api = Api(settings, self._access, self._ledger, self.stats, submit)
        routes = api.build_routes(lambda: render(self.samples(), {"cluster": settings.cluster}))
        if self.replica:
            routes["/readyz"] = probe_route(self.replica.is_ready)

        def report(error: Exception) -> None:
            self.stats.report("ledger" if isinstance(error, LedgerError) else "api", error)

        with ExitStack() as stack:
            for batcher in filter(None, (self._batcher, receiver)):
                batcher.start()
                stack.callback(batcher.stop)
            stack.callback(self._spans.close)
            last = [self._runs.finish, *(one.run for one in self.consumers)]
            last += (one.finish for one in self.dispatchers)
            stack.enter_context(repeat_jobs(self.jobs, self.ingest, self.stats, last))
            stack.enter_context(serve(routes, settings.exporter.listen, report=report))
            for source in self._sources:
                source.start()
                stack.callback(source.stop)
            yield


def _wait_for_ledger(
    settings: Settings, stack: ExitStack, stopped: threading.Event
) -> Ledger | None:
    """Open the ledger until *stack* closes. Return None if the exporter is *stopped* first.

    A replica waits for a lone exporter to stop. It passes its probes meanwhile, since a rolling
    update would otherwise never stop that one.
    """
    with ExitStack() as waiting:
        for attempt in count():
            try:
                return stack.enter_context(open_ledger(settings))
            except LedgerInUse as error:
                if not settings.exporter.shared_ledger:
                    raise
                if not attempt:
                    log.warning("%s, and does not share it: waiting for it to stop", error)
                    probes = dict.fromkeys(("/healthz", "/readyz"), probe_route())
                    waiting.enter_context(serve(probes, settings.exporter.listen))
            if stopped.wait(0.5):
                break
    return None


def run_exporter(settings: Settings) -> None:
    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    tune_allocator()
    access = Access(settings)
    with ExitStack() as stack:
        if not (ledger := _wait_for_ledger(settings, stack, stopped)):
            return
        stack.enter_context(ExporterProcess(settings, ledger, access).running())
        gc.freeze()
        # A batch makes many objects and next to no cycles, so collect by the clock.
        gc.set_threshold(500_000)
        log.info("the exporter listens on %s", settings.exporter.listen)
        for tick in count(1):
            if stopped.wait(0.5):
                return
            ledger.check_owner()
            if tick % _TICKS_PER_COLLECTION == 0:
                gc.collect()
