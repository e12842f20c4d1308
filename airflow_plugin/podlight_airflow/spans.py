"""The span of a task's process, and a provider for the spans that the task opens itself."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import wrapt
from opentelemetry import context, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import (
    Event,
    ReadableSpan,
    SynchronousMultiSpanProcessor,
    TracerProvider,
)
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from podlight.config.otlp import open_exporter
from podlight.model.trace import SpanRef, derive_attempt_span, describe_attempt, parse_traceparent
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Brief
from podlight_airflow.settings import get_settings
from podlight_airflow.versions import redact


class TaskTrace:
    """Makes the attempt's span the current one. With no *protocol*, we send nothing ourselves."""

    def __init__(self, brief: Brief, operator: str, protocol: str) -> None:
        own = parse_traceparent(brief.traceparent)
        assert own
        wrapt.wrap_function_wrapper(SynchronousMultiSpanProcessor, "on_end", _mask_span)
        self._span: trace.Span = trace.INVALID_SPAN
        self._sender = _Sender(protocol) if protocol else None
        if self._sender:
            ids = _Ids()
            named = Resource({"service.name": "airflow"}).merge(OTELResourceDetector().detect())
            provider = TracerProvider(resource=named, id_generator=ids, shutdown_on_exit=False)
            provider.add_span_processor(self._sender)
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                # set_tracer_provider works only once, and that once is left to the task's code.
                trace._TRACER_PROVIDER = provider
            if not brief.airflow_traces:
                ids.next_span_id = int(own.span_id, 16)
                self._span = _start_span(provider, brief, operator, own.trace_id)
                context.attach(trace.set_span_in_context(self._span))
        if self.read_current().trace_id != own.trace_id:
            context.attach(_under(own))
        self.sends_span = self._span.is_recording()

    def read_current(self) -> SpanRef:
        """The span that is open here."""
        ids = trace.get_current_span().get_span_context()
        return SpanRef(f"{ids.trace_id:032x}", f"{ids.span_id:016x}", ids.trace_flags.sampled)

    def conclude(self, state: str, error: BaseException | None) -> None:
        self._span.set_attribute("airflow.task_instance.state", state)
        if error is not None:
            self._span.record_exception(error)
            self._span.set_status(trace.StatusCode.ERROR, type(error).__name__)

    def close(self) -> bool:
        """End our span and send what waits. True if our span was delivered."""
        self._span.end()
        return bool(self._sender and self._sender.force_flush() and self.sends_span)


def _start_span(provider: TracerProvider, brief: Brief, operator: str, trace_id: str) -> trace.Span:
    attempt = brief.attempt
    name = f"execute.{attempt.task_id}"
    # No one has decided for this trace yet. A ratio sampler decides alike in each of its tasks.
    sampling = provider.sampler.should_sample(context.Context(), int(trace_id, 16), name)
    sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
    parent = derive_attempt_span(trace_id, attempt)._replace(sampled=sampled)
    attributes = {**describe_attempt(attempt), "airflow.operator": operator}
    return provider.get_tracer("podlight").start_span(name, _under(parent), attributes=attributes)


def _under(span: SpanRef) -> context.Context:
    ids = trace.SpanContext(
        int(span.trace_id, 16), int(span.span_id, 16), True, trace.TraceFlags(span.sampled)
    )
    return trace.set_span_in_context(trace.NonRecordingSpan(ids))


def _mask_span(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Hand every provider's processors a masked copy: Airflow's own records exceptions as is."""
    masked = None
    with suppress_errors("mask a span"):
        span: ReadableSpan = args[0] if args else kwargs["span"]
        masked = ReadableSpan(
            name=redact(span.name),
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            attributes=redact(dict(span.attributes or {})),
            events=[
                Event(redact(event.name), redact(dict(event.attributes or {})), event.timestamp)
                for event in span.events
            ],
            links=span.links,
            kind=span.kind,
            status=trace.Status(span.status.status_code, redact(span.status.description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
    return wrapped(masked) if masked else None


class _Ids(RandomIdGenerator):
    """Gives the next span the id that the exporter expects it to have."""

    next_span_id = 0

    def generate_span_id(self) -> int:
        chosen, self.next_span_id = self.next_span_id, 0
        return chosen or super().generate_span_id()


class _LateExporter(SpanExporter):
    """Loads the protocol when there is something to send, so most tasks run without its threads."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self.failed = False

    @cached_property
    def exporter(self) -> SpanExporter:
        return open_exporter(self._protocol)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.failed = True
        result = self.exporter.export(spans)
        self.failed = result is not SpanExportResult.SUCCESS
        return result


class _Sender(BatchSpanProcessor):
    """Never waits longer than `flush_seconds`, whatever time-out Airflow or the task asks for."""

    def __init__(self, protocol: str) -> None:
        self._late = _LateExporter(protocol)
        self._flushing: threading.Thread | None = None
        super().__init__(self._late)

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        if self._flushing and self._flushing.is_alive():
            return False
        _ = self._late.exporter  # Loading it must not use up the time to send.
        self._flushing = threading.Thread(target=super().force_flush, daemon=True)
        self._flushing.start()
        self._flushing.join(get_settings().plugin.flush_seconds)
        return not (self._flushing.is_alive() or self._late.failed)

    def shutdown(self) -> None:
        self.force_flush()
