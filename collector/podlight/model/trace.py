"""The ids by which the plugin's spans and the exporter's meet in one trace for each DAG run.

::

    run                     the exporter's: `derive_run_span`
      attempt               the exporter's: `derive_attempt_span`, with its phases beneath
        process             the plugin's: `derive_process_span`, one for each `Started`
          the task's own spans

With Airflow's own tracing on, Airflow sends the upper three, and `Started.traceparent` names its
span for the task.
"""

import hashlib
import re
from typing import NamedTuple

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.facts.task import Ended, Started

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


class SpanRef(NamedTuple):
    """A span's place in a trace. Ids are in lower-case hex."""

    trace_id: str
    span_id: str
    sampled: bool = True

    def traceparent(self) -> str:
        """Its W3C form."""
        return f"00-{self.trace_id}-{self.span_id}-{self.sampled:02x}"


def parse_traceparent(text: str) -> SpanRef | None:
    """Read a W3C `traceparent`. None if it is empty or malformed."""
    if match := _TRACEPARENT.fullmatch(text):
        return SpanRef(match[1], match[2], bool(int(match[3], 16) & 1))
    return None


def derive_trace_id(dag_id: str, run_id: str, run_started_at: float, carried: str = "") -> str:
    """A run's trace id: the one in the `traceparent` that Airflow *carried*, if it has one.

    Otherwise the run's start tells it from another install's run of the same name.
    """
    if span := parse_traceparent(carried):
        return span.trace_id
    return _digest(16, dag_id, run_id, f"{run_started_at:.3f}")


def derive_run_span(trace_id: str) -> SpanRef:
    """The root of a run's trace."""
    return SpanRef(trace_id, _digest(8, trace_id))


def derive_attempt_span(trace_id: str, attempt: AttemptId) -> SpanRef:
    """An attempt from its queueing to its end."""
    return SpanRef(trace_id, _digest(8, trace_id, attempt))


def derive_process_span(trace_id: str, attempt: AttemptId, started_at: float) -> SpanRef:
    """One process's work on an attempt."""
    return SpanRef(trace_id, _digest(8, trace_id, attempt, f"{started_at:.3f}"))


def describe_attempt(attempt: AttemptId) -> dict[str, str | int]:
    """The attributes of an attempt's spans, under the names that Airflow's own spans use."""
    attributes: dict[str, str | int] = {
        "airflow.dag_id": attempt.dag_id,
        "airflow.task_id": attempt.task_id,
        "airflow.dag_run.run_id": attempt.run_id,
        "airflow.task_instance.map_index": attempt.map_index,
        "airflow.task_instance.try_number": attempt.try_number,
    }
    if attempt.loop:
        attributes["airflow.task_instance.loop"] = attempt.loop
    return attributes


def is_span_lost(started: Started, ended: Ended | None) -> bool:
    """Whether a process died before it sent its span, so that the task's spans need a stand-in."""
    return started.sends_span and (ended is None or not ended.sent_span)


def _digest(size: int, *parts: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=size).hexdigest()
