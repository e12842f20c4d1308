"""Decides which spans stand for a run and for an attempt."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.model.record import AttemptRecord
from podlight.model.summary import Summary
from podlight.model.timeline import RUN_PHASES
from podlight.model.trace import (
    SpanRef,
    derive_attempt_span,
    derive_run_span,
    describe_attempt,
    is_span_lost,
    parse_traceparent,
)

Attributes = Mapping[str, str | int | float | None]


class LifecycleSpan(NamedTuple):
    """One span for the exporter to send. Times are Unix seconds."""

    name: str
    span_id: str
    """Empty for one that no other span names as its parent."""
    parent_id: str
    start: float
    end: float
    attributes: Attributes
    error: str = ""


class Trace(NamedTuple):
    """Where an attempt's spans go."""

    trace_id: str
    traced_by_airflow: bool = False
    """Airflow's own tracing is on, and sends the run's span."""


def find_trace(record: AttemptRecord) -> Trace | None:
    """Return None if the attempt never started, and no database reported its run."""
    for process in record.processes:
        if process.started and (span := parse_traceparent(process.started.traceparent)):
            return Trace(span.trace_id, process.started.airflow_traces)
    carried = _find_carried(record)
    return Trace(carried.trace_id, carried.sampled) if carried else None


def trace_run(run: DagRun, trace_id: str) -> Iterator[LifecycleSpan]:
    """Yield a run's spans from its creation, as a caught-up run may have been due for months."""
    end = run.ended_at or 0
    start = min(at for at in (run.queued_at, run.started_at, end) if at is not None)
    delay = run.started_at - run.run_after if run.started_at and run.run_after else None
    attributes = {
        "airflow.dag_run.state": run.state,
        "airflow.dag_run.run_type": run.run_type,
        "podlight.schedule_delay_seconds": delay if run.run_type == "scheduled" else None,
    }
    root = span_run(run.dag_id, run.run_id, trace_id, start, end)
    error = "the run failed" if run.state == "failed" else ""
    yield root._replace(attributes={**root.attributes, **attributes}, error=error)
    if run.started_at and run.started_at > start:
        yield LifecycleSpan("run_queued", "", root.span_id, start, run.started_at, root.attributes)


def span_run(dag_id: str, run_id: str, trace_id: str, start: float, end: float) -> LifecycleSpan:
    attributes = {"airflow.dag_id": dag_id, "airflow.dag_run.run_id": run_id}
    return LifecycleSpan(
        f"run.{dag_id}", derive_run_span(trace_id).span_id, "", start, end, attributes
    )


def trace_attempt(record: AttemptRecord, summary: Summary, trace: Trace) -> Iterator[LifecycleSpan]:
    """Yield the spans of an attempt that has ended."""
    attempt, ended_at = summary.attempt, summary.ended_at or summary.began_at
    names = describe_attempt(attempt)
    phases = [phase for phase in summary.timeline if phase.name not in RUN_PHASES]
    end = max([ended_at, *(phase.end or 0 for phase in phases)])
    error = ""
    if summary.state == "failed":
        error = summary.cause.text if summary.cause else "failed"
    own_id = derive_attempt_span(trace.trace_id, attempt).span_id
    parent_id = derive_run_span(trace.trace_id).span_id
    processes = [
        (span.span_id, process.started, process.ended)
        for process in record.processes
        if process.started and (span := parse_traceparent(process.started.traceparent))
    ]
    if trace.traced_by_airflow:
        carried = _find_carried(record)
        parent_id = carried.span_id if carried and carried.sampled else ""
        if processes:
            # Airflow has one span for all of a task's tries, and sends none if the last is killed.
            task_id, _, ended = processes[-1]
            if ended is None and not summary.will_retry:
                name = f"task_run.{attempt.task_id}"
                yield LifecycleSpan(name, task_id, parent_id, summary.began_at, end, names, error)
            parent_id = task_id

    attributes = {**names, **_describe(summary)}
    name = f"attempt.{attempt.task_id}"
    yield LifecycleSpan(name, own_id, parent_id, summary.began_at, end, attributes, error)
    for phase in phases:
        yield LifecycleSpan(phase.name, "", own_id, phase.start, phase.end or end, names)
    for span_id, started, ended in processes:
        if not trace.traced_by_airflow and is_span_lost(started, ended):
            start, until = started.executing_at or started.started_at, ended_at
            if ended:
                until = ended.ended_at
            name, last = f"execute.{attempt.task_id}", span_id == processes[-1][0]
            yield LifecycleSpan(
                name, span_id, own_id, start, max(start, until), names, error if last else ""
            )


def _find_carried(record: AttemptRecord) -> SpanRef | None:
    return parse_traceparent(record.scheduled.traceparent) if record.scheduled else None


def _describe(summary: Summary) -> Attributes:
    context, used = summary.context, summary.used
    pod = summary.intervals[-1].pod if summary.intervals else None
    return {
        "airflow.task_instance.state": summary.state,
        "airflow.operator": context.operator,
        "airflow.pool": context.pool,
        "airflow.queue": context.queue,
        "k8s.namespace.name": pod.namespace if pod else None,
        "k8s.pod.name": pod.name if pod else None,
        "k8s.node.name": pod.node if pod else None,
        "podlight.cause": summary.cause.kind if summary.cause else None,
        "podlight.cpu_seconds": used.cpu_seconds,
        "podlight.peak_memory_bytes": used.peak_memory_bytes,
        "podlight.memory_limit_bytes": summary.limits.memory_bytes,
        "podlight.peak_connections": used.peak_connections,
    }
