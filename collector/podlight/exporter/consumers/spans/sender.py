"""Hands spans to the OpenTelemetry SDK, which sends them in batches from a bounded queue."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from podlight.exporter.consumers.spans.lifecycle import LifecycleSpan, Trace

QUEUE_SPANS = 20_000
_SCOPE = InstrumentationScope("podlight")
_Count = Callable[[str, int], None]


class _CountingExporter(SpanExporter):
    """Counts the spans that another exporter sent, or failed to send."""

    def __init__(self, exporter: SpanExporter, count: _Count) -> None:
        self._exporter = exporter
        self._count = count

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            self._count("sent" if result is SpanExportResult.SUCCESS else "failed", len(spans))
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class SpanSender:
    """Sends spans in the background. *count* is given a stage and a number of spans."""

    def __init__(self, exporter: SpanExporter, cluster: str, count: _Count) -> None:
        self._count = count
        self._processor = BatchSpanProcessor(
            _CountingExporter(exporter, count), max_queue_size=QUEUE_SPANS
        )
        # It serves only to read `OTEL_TRACES_SAMPLER`, and to make ids.
        self._provider = TracerProvider(shutdown_on_exit=False)
        self._cluster = cluster

    def send(self, install: str, trace: Trace, spans: Iterable[LifecycleSpan]) -> None:
        """It does not wait. The sampler decides by trace id, and so as it does in the tasks."""
        trace_id = int(trace.trace_id, 16)
        decision = self._provider.sampler.should_sample(Context(), trace_id, "").decision
        if decision is not Decision.RECORD_AND_SAMPLE:
            return

        def refer(span_id: str) -> SpanContext:
            number = int(span_id, 16) if span_id else self._provider.id_generator.generate_span_id()
            return SpanContext(trace_id, number, False, TraceFlags(TraceFlags.SAMPLED))

        for span in spans:
            self._count("made", 1)
            self._processor.on_end(
                ReadableSpan(
                    name=span.name,
                    context=refer(span.span_id),
                    parent=refer(span.parent_id) if span.parent_id else None,
                    resource=_describe(self._cluster, install),
                    attributes={
                        name: value
                        for name, value in span.attributes.items()
                        if value is not None and value != ""
                    },
                    status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
                    start_time=round(span.start * 1e6) * 1000,
                    end_time=round(span.end * 1e6) * 1000,
                    instrumentation_scope=_SCOPE,
                )
            )

    def close(self) -> None:
        """Send what waits, unless that takes long: the pod is being stopped."""
        closing = threading.Thread(target=self._processor.shutdown, daemon=True)
        closing.start()
        closing.join(5)


@lru_cache(maxsize=1000)
def _describe(cluster: str, install: str) -> Resource:
    own = {"service.name": "airflow", "k8s.cluster.name": cluster, "podlight.install": install}
    return Resource(own).merge(OTELResourceDetector().detect())
