"""The watching process's account of an attempt: its start, its lines and its end."""

import resource
import sys
import time
from datetime import datetime
from importlib import metadata
from typing import Any

import msgspec

from podlight.config.otlp import choose_protocol
from podlight.model.attempt import AttemptId
from podlight.model.facts.task import Ended, Started
from podlight.model.trace import derive_process_span, derive_trace_id, parse_traceparent
from podlight_airflow import versions
from podlight_airflow.attempt_log import AttemptLog
from podlight_airflow.console import is_executor_pod, say_hello
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Brief, Executing, Note, Outcome

MAX_ERROR_CHARACTERS = 500
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Recording:
    """Lives in the process that outlasts the task's own, so it sees a kill as well."""

    def __init__(self, attempt: AttemptId) -> None:
        self._attempt = attempt
        self._started_at = time.time()
        self._started: Started | None = None
        self._outcome = Outcome()
        self._times_out_at: float | None = None
        self.log = AttemptLog(attempt, alone=is_executor_pod())
        if is_executor_pod():
            say_hello("task", attempt)

    def prepare(self, ti: Any, dag_run: Any, max_tries: int) -> Brief:
        """Take what Airflow knows before the DAG is parsed."""
        carried = versions.read_traceparent(ti)
        span = parse_traceparent(carried)
        airflow_traces = bool(span and versions.is_airflow_tracing(span.sampled))
        if not (span and airflow_traces):
            run_start = _to_seconds(dag_run.start_date) or 0
            trace_id = derive_trace_id(ti.dag_id, ti.run_id, run_start, carried)
            span = derive_process_span(trace_id, self._attempt, self._started_at)
        self.log.set_span(span, shown_in_text=airflow_traces or bool(choose_protocol()))
        self.log.set_prefix(ti, dag_run)
        first, last = dag_run.data_interval_start, dag_run.data_interval_end
        self._started = Started(
            started_at=self._started_at,
            ti_id=str(getattr(ti, "id", "")),
            queue=getattr(ti, "queue", None) or "",
            max_tries=max_tries,
            airflow_version=versions.version_text(),
            plugin_version=metadata.version("podlight"),
            traceparent=span.traceparent(),
            airflow_traces=airflow_traces,
            run_type=versions.read_word(dag_run.run_type),
            logical_date=_to_seconds(versions.read_logical_date(dag_run)),
            run_after=_to_seconds(getattr(dag_run, "run_after", None)),
            data_interval=(first.timestamp(), last.timestamp()) if first and last else None,
        )
        return Brief(self._attempt, span.traceparent(), airflow_traces)

    def report_start(self) -> None:
        """Say that Airflow has let this process run the attempt."""
        if self._started:
            self.log.console.write_fact(self._started)

    def take_note(self, note: Note) -> None:
        """Add what only the task's process can know."""
        if not isinstance(note, Executing):
            self._outcome = note
        elif self._started:
            if note.timeout_seconds:
                self._times_out_at = note.at + note.timeout_seconds
            self._started = msgspec.structs.replace(
                self._started,
                executing_at=note.at,
                operator=note.operator,
                owner=note.owner,
                pool=note.pool,
                tags=note.tags,
                sends_span=note.sends_span,
            )
            self.report_start()

    @property
    def noted_state(self) -> str:
        """The state that the task's process reported. Empty if it died first."""
        return self._outcome.state

    def report_end(self, state: str, code: int | None, used: resource.struct_rusage | None) -> None:
        """Close the account. A negative exit *code* is a signal."""
        now, outcome = time.time(), self._outcome
        signal = -code if code and code < 0 else None
        killed_late = signal and self._times_out_at and now >= self._times_out_at
        if self._started:
            self.log.console.write_fact(
                Ended(
                    started_at=self._started_at,
                    ended_at=now,
                    state=state,
                    exit_code=None if signal else code,
                    signal=signal,
                    cpu_seconds=round(used.ru_utime + used.ru_stime, 6) if used else None,
                    peak_rss_bytes=used.ru_maxrss * _RSS_UNIT if used else None,
                    error_type=outcome.error_type,
                    error=versions.redact(outcome.error)[:MAX_ERROR_CHARACTERS],
                    timed_out=outcome.timed_out or bool(killed_late),
                    sent_span=outcome.sent_span,
                )
            )
        with suppress_errors("forward the last lines"):
            self.log.flush()


def _to_seconds(date: datetime | None) -> float | None:
    return date.timestamp() if date else None
