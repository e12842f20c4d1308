"""Sends the span of a task's process, and the spans that the task opens itself."""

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

from podlight.model.trace import SpanRef, derive_attempt_span, describe_attempt, parse_traceparent
from podlight_airflow.execution import TaskContext
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import mask, remove_pod_dump
from podlight_airflow.otlp import open_task_exporter
from podlight_airflow.settings import get_plugin_settings


class TaskTrace:
    """Makes the attempt's span the current one. With no *protocol*, we send nothing ourselves."""

    def __init__(self, task: TaskContext, operator: str, protocol: str) -> None:
        own = parse_traceparent(task.traceparent)
        assert own
        wrapt.wrap_function_wrapper(SynchronousMultiSpanProcessor, "on_end", _mask_span)
        self._span: trace.Span = trace.INVALID_SPAN
        self._processor = _BoundedProcessor(protocol) if protocol else None
        if self._processor:
            ids = _PresetIdGenerator()
            named = Resource({"service.name": "airflow"}).merge(OTELResourceDetector().detect())
            provider = TracerProvider(resource=named, id_generator=ids, shutdown_on_exit=False)
            provider.add_span_processor(self._processor)
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                # set_tracer_provider works only once, and that once is left to the task's code.
                trace._TRACER_PROVIDER = provider
            if not task.airflow_traces:
                ids.next_span_id = int(own.span_id, 16)
                self._span = _start_span(provider, task, operator, own.trace_id)
                context.attach(trace.set_span_in_context(self._span))
        if self.read_current().trace_id != own.trace_id:
            context.attach(_make_parent(own))
        self.sends_span = self._span.is_recording()

    def read_current(self) -> SpanRef:
        """The span that is open here."""
        ids = trace.get_current_span().get_span_context()
        return SpanRef(f"{ids.trace_id:032x}", f"{ids.span_id:016x}", ids.trace_flags.sampled)

    def add_last_lines(self, lines: Sequence[str]) -> None:
        """Put the last lines of an operator's failed container on the open span."""
        trace.get_current_span().set_attribute("podlight.pod.last_lines", lines)

    def finish(self, state: str, error: BaseException | None) -> None:
        """Record how the task's code ended."""
        self._span.set_attribute("airflow.task_instance.state", state)
        if error is not None:
            self._span.record_exception(error)
            self._span.set_status(trace.StatusCode.ERROR, type(error).__name__)

    def close(self) -> bool:
        """End our span and send what waits. True if our span was delivered."""
        self._span.end()
        return bool(self._processor and self._processor.force_flush() and self.sends_span)


def _start_span(
    provider: TracerProvider, task: TaskContext, operator: str, trace_id: str
) -> trace.Span:
    attempt = task.attempt
    name = f"execute.{attempt.task_id}"
    # No one has decided for this trace yet. A ratio sampler decides alike in each of its tasks.
    sampling = provider.sampler.should_sample(context.Context(), int(trace_id, 16), name)
    sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
    parent = derive_attempt_span(trace_id, attempt)._replace(sampled=sampled)
    attributes = {**describe_attempt(attempt), "airflow.operator": operator}
    return provider.get_tracer("podlight").start_span(
        name, _make_parent(parent), attributes=attributes
    )


def _make_parent(span: SpanRef) -> context.Context:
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
            name=_mask(span.name),
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            attributes=_mask(dict(span.attributes or {})),
            events=[
                Event(_mask(event.name), _mask(dict(event.attributes or {})), event.timestamp)
                for event in span.events
            ],
            links=span.links,
            kind=span.kind,
            status=trace.Status(span.status.status_code, _mask(span.status.description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
    return wrapped(masked) if masked else None


def _mask(value: Any) -> Any:
    if isinstance(value, dict):
        return mask({k: remove_pod_dump(v) if isinstance(v, str) else v for k, v in value.items()})
    return mask(value and remove_pod_dump(value))


class _PresetIdGenerator(RandomIdGenerator):
    """Gives the next span the id that the exporter expects it to have."""

    next_span_id = 0

    def generate_span_id(self) -> int:
        chosen, self.next_span_id = self.next_span_id, 0
        return chosen or super().generate_span_id()


class _LazyExporter(SpanExporter):
    """Loads the protocol when there is something to send, so most tasks run without its threads."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self.failed = False

    @cached_property
    def exporter(self) -> SpanExporter:
        return open_task_exporter(self._protocol)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.failed = True
        result = self.exporter.export(spans)
        self.failed = result is not SpanExportResult.SUCCESS
        return result


class _BoundedProcessor(BatchSpanProcessor):
    """Never waits longer than `flush_seconds`, whatever time-out Airflow or the task asks for."""

    def __init__(self, protocol: str) -> None:
        self._lazy = _LazyExporter(protocol)
        self._flushing: threading.Thread | None = None
        super().__init__(self._lazy)

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        if self._flushing and self._flushing.is_alive():
            return False
        _ = self._lazy.exporter  # Loading it must not use up the time to send.
        self._flushing = threading.Thread(target=super().force_flush, daemon=True)
        self._flushing.start()
        self._flushing.join(get_plugin_settings().flush_seconds)
        return not (self._flushing.is_alive() or self._lazy.failed)

    def shutdown(self) -> None:
        self.force_flush()
