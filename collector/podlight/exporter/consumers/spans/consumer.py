"""Gathers each run's attempts into its trace, and sees that the trace gets a root."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from podlight.config.otlp import choose_protocol, open_exporter
from podlight.config.settings import Settings
from podlight.exporter.consumers.spans.lifecycle import (
    LifecycleSpan,
    Trace,
    find_trace,
    span_run,
    trace_attempt,
    trace_run,
)
from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.ledger.records import Change
from podlight.ledger.writer import Transaction
from podlight.model.attempt import AttemptId
from podlight.model.metrics.exporter import SPANS
from podlight.model.record import AttemptRecord
from podlight.model.summary import Summary
from podlight.model.trace import derive_trace_id, parse_traceparent

IDLE_SECONDS = 60
"""With no database to ask, a run is over when it has had no open attempt for this long."""
RETRY_SECONDS = 3600
"""Or this long, while one of its tasks waits for a retry."""
MAX_RUNS = 20_000
MAX_HELD = 2000
MAX_INSTALLS = 2000

_RunKey = tuple[str, str, str]


class SpanConsumer:
    """Sends spans if the `OTEL_*` variables name an endpoint. Without one it loads no SDK."""

    def __init__(self, settings: Settings, ingest: Ingest, stats: SelfMetrics) -> None:
        self._ingest = ingest
        self._stats = stats
        self._tracer: RunTracer | None = None
        if protocol := choose_protocol():
            from podlight.exporter.consumers.spans.sender import SpanSender

            self._sender = SpanSender(
                open_exporter(protocol),
                settings.cluster,
                lambda stage, count: stats.add(SPANS, (stage,), count),
            )
            polled = {name for name, one in settings.installs.items() if one.metadata_database}
            self._tracer = RunTracer(self._sender.send, polled)
        self.enabled = self._tracer is not None

    def consume(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        """A span cannot be taken back, so it is sent only once the cursor has moved."""
        for change in changes:
            if change.settles and self._tracer:
                transaction.on_commit(partial(self._add_attempt, self._tracer, change))

    def _add_attempt(self, tracer: "RunTracer", change: Change) -> None:
        with self._stats.guard("spans"):
            tracer.add_attempt(change.record, change.summary, time.monotonic())

    def add_run(self, install: str, run: DagRun) -> None:
        if self._tracer:
            with self._stats.guard("spans"):
                self._tracer.add_run(install, run)

    def close_idle_runs(self) -> None:
        if self._tracer:
            self._tracer.close_idle(self._ingest.list_open, time.monotonic())

    def close(self) -> None:
        if self._tracer:
            self._tracer.close_all()
            self._sender.close()


@dataclass(slots=True)
class _OpenRun:
    """A run whose trace may get more attempts."""

    start: float
    end: float
    seen_at: float
    trace: Trace | None = None
    retrying: set[tuple[str, int]] = field(default_factory=set)
    execution: int = 0
    held: list[tuple[AttemptRecord, Summary]] = field(default_factory=list)
    """Attempts that died before they could report the trace's id."""


class RunTracer:
    """Gives each run one root span. Any thread may call it.

    *with_database* names the installs whose runs come to `add_run`.
    """

    def __init__(
        self,
        send: Callable[[str, Trace, Iterable[LifecycleSpan]], None],
        with_database: Collection[str],
    ) -> None:
        self._send = send
        self._with_database = with_database
        self._lock = threading.Lock()
        self._open: dict[_RunKey, _OpenRun] = {}
        self._rooted: dict[_RunKey, Trace] = {}
        self._traced_by_airflow: dict[str, bool] = {}
        self._held = 0

    def add_attempt(self, record: AttemptRecord, summary: Summary, now: float) -> None:
        """Call it once for each attempt, as it is settled."""
        attempt, trace = summary.attempt, find_trace(record)
        key = summary.install, attempt.dag_id, attempt.run_id
        with self._lock:
            if trace and record.processes:
                self._traced_by_airflow.pop(summary.install, None)
                self._traced_by_airflow[summary.install] = trace.traced_by_airflow
                if len(self._traced_by_airflow) > MAX_INSTALLS:
                    del self._traced_by_airflow[next(iter(self._traced_by_airflow))]
            if (run := self._open.get(key)) and _is_another_run(run, trace, summary):
                self._close(key)
            run = self._open.setdefault(key, _OpenRun(summary.began_at, 0, now))
            if not (run.trace or summary.execution):
                run.trace = self._rooted.get(key)
            run.execution = max(run.execution, summary.execution)
            run.start, run.seen_at = min(run.start, summary.began_at), now
            run.end = max(run.end, summary.ended_at or 0, *(p.end or 0 for p in summary.timeline))
            task = attempt.task_id, attempt.map_index
            (run.retrying.add if summary.will_retry else run.retrying.discard)(task)
            run.trace = trace or run.trace
            run.held.append((record, summary))
            self._held += 1
            if run.trace or self._held > MAX_HELD:
                self._release(key, run)
            if len(self._open) > MAX_RUNS:
                self._close(next(iter(self._open)))

    def add_run(self, install: str, run: DagRun) -> None:
        """Send the span of a run that the install's database shows as finished."""
        carried = parse_traceparent(run.traceparent)
        trace_id = derive_trace_id(run.dag_id, run.run_id, run.started_at or 0, run.traceparent)
        with self._lock:
            airflows = self._traced_by_airflow.get(install, bool(carried and carried.sampled))
            trace, key = Trace(trace_id, airflows), (install, run.dag_id, run.run_id)
            if run.ended_at:
                self._root(key, trace, trace_run(run, trace_id))

    def close_idle(self, list_open: Callable[[str], Iterable[AttemptId]], now: float) -> None:
        """Call it every few seconds."""
        with self._lock:
            idle = {
                key: run.seen_at
                for key, run in self._open.items()
                if now - run.seen_at > (RETRY_SECONDS if run.retrying else IDLE_SECONDS)
            }
        busy = {
            (install, attempt.dag_id, attempt.run_id)
            for install in {key[0] for key in idle}
            for attempt in list_open(install)
        }
        with self._lock:
            for key in idle.keys() & self._open.keys():
                if key in busy:
                    self._open[key].seen_at = now
                elif self._open[key].seen_at == idle[key]:
                    self._close(key)

    def close_all(self) -> None:
        with self._lock:
            for key in list(self._open):
                self._close(key)

    def _release(self, key: _RunKey, run: _OpenRun) -> Trace:
        starts = (summary.context.run_started_at for _, summary in run.held)
        started_at = next(filter(None, starts), run.start)
        run.trace = trace = run.trace or Trace(derive_trace_id(*key[1:], started_at))
        for record, summary in run.held:
            self._send(key[0], trace, trace_attempt(record, summary, trace))
        self._held -= len(run.held)
        run.held.clear()
        return trace

    def _close(self, key: _RunKey) -> None:
        run = self._open.pop(key)
        run.trace = run.trace or (None if run.execution else self._rooted.get(key))
        made_up = run.trace is None
        trace = self._release(key, run)
        if made_up or key[0] not in self._with_database:
            self._root(key, trace, [span_run(*key[1:], trace.trace_id, run.start, run.end)])

    def _root(self, key: _RunKey, trace: Trace, spans: Iterable[LifecycleSpan]) -> None:
        if self._rooted.get(key) != trace and not trace.traced_by_airflow:
            self._send(key[0], trace, spans)
        self._rooted[key] = trace
        if len(self._rooted) > MAX_RUNS:
            del self._rooted[next(iter(self._rooted))]


def _is_another_run(run: _OpenRun, trace: Trace | None, summary: Summary) -> bool:
    """A run that is deleted and made again keeps its id, but gets a trace of its own."""
    if trace and run.trace:
        return trace.trace_id != run.trace.trace_id
    return summary.execution > run.execution
