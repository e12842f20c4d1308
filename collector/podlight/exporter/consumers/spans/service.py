"""Sends lifecycle spans from the exporter, if the `OTEL_*` variables name an endpoint."""

import threading
import time
from collections.abc import Iterable, Sequence
from functools import partial

from podlight.config.otlp import choose_protocol, open_exporter
from podlight.config.settings import Settings
from podlight.exporter.consumers.spans.tracer import Tracer
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.sources.databases.outlet import Outlet
from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.ledger.records import Change
from podlight.ledger.writer import Transaction
from podlight.model.metrics import Sample
from podlight.model.metrics.spans import SPANS


class Spans:
    """Without an endpoint it does nothing, and loads no SDK."""

    def __init__(self, settings: Settings, outlet: Outlet, health: SelfMetrics) -> None:
        self._outlet = outlet
        self._health = health
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._close_idle_runs, daemon=True)
        self._tracer: Tracer | None = None
        if protocol := choose_protocol():
            from podlight.exporter.consumers.spans.sender import Sender

            count = partial(health.count, SPANS)
            self._sender = Sender(open_exporter(protocol), settings.cluster, count)
            polled = {name for name, one in settings.installs.items() if one.metadata_database}
            self._tracer = Tracer(self._sender.send, polled)

    def note_changes(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        """For `Keeper.on_change`."""
        if self._tracer and (settled := [change for change in changes if change.settles]):
            transaction.after_commit.append(partial(self._add_attempts, self._tracer, settled))

    def note_run(self, install: str, run: DagRun) -> None:
        if self._tracer:
            with self._health.guard("spans"):
                self._tracer.add_run(install, run)

    def start(self) -> None:
        if self._tracer:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._tracer:
            self._tracer.close_all()
            self._sender.close()

    def samples(self) -> Iterable[Sample]:
        return ()  # Its counts are among the health's.

    def _add_attempts(self, tracer: Tracer, changes: Iterable[Change]) -> None:
        for change in changes:
            with self._health.guard("spans"):
                tracer.add_attempt(change.record, change.summary, time.monotonic())

    def _close_idle_runs(self) -> None:
        while self._tracer and not self._stopping.wait(10):
            with self._health.guard("spans"):
                self._tracer.close_idle(self._outlet.list_open, time.monotonic())
