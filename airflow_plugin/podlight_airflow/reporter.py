"""Writes an attempt's facts from the task's parent process, which also sees the task killed."""

import os
import resource
import sys
import time
from base64 import b32decode
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from podlight.config.otlp import choose_protocol
from podlight.model.facts import ConsoleBody
from podlight.model.facts.launch import Relayed
from podlight.model.facts.task import Ended, Intervention, MemoryGrew, Started
from podlight.model.trace import derive_process_span, derive_trace_id, parse_traceparent
from podlight_airflow import __version__, fingerprints, versions
from podlight_airflow.attempt_log import AttemptLog
from podlight_airflow.console import is_executor_pod, write_hello
from podlight_airflow.execution import (
    TERMINATED,
    EncodedFact,
    TaskContext,
    TaskEvent,
    TaskFinished,
    TaskStarted,
    to_seconds,
)
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import mask_text
from podlight_airflow.settings import can_sample_stacks, get_plugin_settings
from podlight_airflow.threads import Latch, start_thread

if TYPE_CHECKING:
    from podlight_airflow.stacks.buffer import FileReceiver
    from podlight_airflow.stacks.monitor import TaskMonitor

MAX_ERROR_CHARACTERS = 500
MAX_LAST_LINE_CHARACTERS = 300
MEMORY_SAMPLE_SECONDS = 0.25
MEMORY_STEP_BYTES = 32 << 20
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class AttemptReporter:
    """Reports one process's work on an attempt: its start, its events, its memory and its end."""

    def __init__(self, ti: Any, log_path: str = "") -> None:
        self._ti = ti
        self._attempt = versions.identify(ti, log_path)
        self._started_at = time.time()
        self._started: Started | None = None
        self._times_out_at: float | None = None
        self._ended: Ended | None = None
        self._records_at_end = 0
        self._stop_sampling = Latch()
        self._sampled: Latch | None = None
        self._pid: int | None = None
        self._receiver: FileReceiver | None = None
        self._monitor: TaskMonitor | None = None
        self.finished = TaskFinished()
        """What the task's process said of its end. Its state is empty if it died first."""
        self.intervention: Intervention | None = None
        """Set when Airflow takes the attempt away from this process. Empty if it says not why."""
        self.log = AttemptLog(self._attempt, versions.read_ti_id(ti), alone=is_executor_pod())

    def claim_console(self) -> None:
        """In a pod of the attempt's own, tell the agent that all on its console is masked."""
        if is_executor_pod():
            write_hello("task", self._attempt)

    def prepare(self, dag_run: Any, max_tries: int) -> TaskContext:
        """Take what Airflow knows before the DAG is parsed."""
        ti, run_started_at = self._ti, to_seconds(dag_run.start_date)
        carried = versions.read_traceparent(ti)
        span = parse_traceparent(carried)
        airflow_traces = bool(span and versions.is_airflow_tracing(span.sampled))
        if not (span and airflow_traces):
            trace_id = derive_trace_id(ti.dag_id, ti.run_id, run_started_at or 0, carried)
            span = derive_process_span(trace_id, self._attempt, self._started_at)
        self.log.set_span(span, shown_in_text=airflow_traces or bool(choose_protocol()))
        self.log.set_prefix(ti, dag_run)
        first, last = dag_run.data_interval_start, dag_run.data_interval_end
        conf_hash = ""
        with suppress_errors("hash the run's conf"):
            conf_hash = fingerprints.hash_values(ti.dag_id, dag_run.conf)
        self._started = Started(
            started_at=self._started_at,
            ti_id=versions.read_ti_id(ti),
            queue=ti.queue or "",
            max_tries=max_tries,
            airflow_version=versions.version_text(),
            plugin_version=__version__,
            traceparent=span.traceparent(),
            airflow_traces=airflow_traces,
            run_type=versions.read_enum(dag_run.run_type),
            logical_date=to_seconds(versions.read_logical_date(dag_run)),
            run_after=to_seconds(versions.read_run_after(dag_run)),
            data_interval=(first.timestamp(), last.timestamp()) if first and last else None,
            run_started_at=run_started_at,
            python_version=sys.version.split()[0],
            conf_hash=conf_hash,
        )
        if can_sample_stacks():
            with suppress_errors("follow the task's stack"):
                from podlight_airflow.stacks import buffer

                self._receiver = buffer.FileReceiver()
        address = self._receiver.address if self._receiver else ""
        return TaskContext(self._attempt, span.traceparent(), airflow_traces, address)

    def report_start(self, pid: int | None, start_date: float | None) -> None:
        """Say that Airflow has let a process run the attempt. It has no *pid* if it is dead."""
        assert self._started
        self._pid = pid
        self._started = replace(self._started, start_date=start_date)
        self.log.console.write_fact(self._started)
        if pid and not is_executor_pod():
            self._sampled = start_thread(lambda: self._sample_memory(pid))

    def handle_event(self, event: TaskEvent) -> None:
        """Take what only the task's process can know."""
        if isinstance(event, TaskFinished):
            self.finished = event
        elif isinstance(event, TaskStarted):
            assert self._started
            if event.timeout_seconds:
                self._times_out_at = event.at + event.timeout_seconds
            self._started = replace(
                self._started,
                executing_at=event.at,
                operator=event.operator,
                owner=event.owner,
                pool=event.pool,
                tags=event.tags,
                sends_span=event.sends_span,
                dag_hash=event.dag_hash,
                params_hash=event.params_hash,
            )
            self.log.console.write_fact(self._started)
            self._start_monitor()
        elif isinstance(event, EncodedFact):
            self.log.console.write_fact(
                msgspec.json.decode(b32decode(event.base32), type=ConsoleBody)
            )
        elif isinstance(event, Relayed):
            lines = tuple(mask_text(line, MAX_LAST_LINE_CHARACTERS) for line in event.last_lines)
            self.log.console.write_fact(replace(event, last_lines=lines))
        else:
            self.log.console.write_fact(event)

    def report_end(
        self,
        state: str,
        exit_code: int | None,
        usage: resource.struct_rusage | None,
        end_date: float | None,
    ) -> None:
        """Write the end fact. A negative *exit_code* is a signal.

        A second call writes it again if the state has changed, or if lines may have followed it.
        """
        if self.intervention is not None:
            state = "server_terminated"
            if self.intervention != "cleared":
                end_date = None  # The row is dated by whoever set its state.
        if not self._started:
            return
        if self._ended and self._ended.state == state:
            if is_executor_pod() or self.log.records_written > self._records_at_end:
                self.log.console.write_fact(self._ended)
            return
        now, finished = time.time(), self.finished
        if self._sampled and not self._ended:
            self._stop_sampling.set()
            self._sampled.wait(1)
        signal = -exit_code if exit_code and exit_code < 0 else None
        killed_late = signal and self._times_out_at and now >= self._times_out_at
        timed_out = finished.timed_out or bool(killed_late)
        self._stop_monitor(signal, timed_out)
        self._ended = Ended(
            started_at=self._started_at,
            ended_at=now,
            state=state,
            exit_code=None if signal else exit_code,
            signal=signal,
            cpu_seconds=round(usage.ru_utime + usage.ru_stime, 6) if usage else None,
            peak_rss_bytes=usage.ru_maxrss * _RSS_UNIT if usage else None,
            error_type=finished.error_type,
            error=mask_text(finished.error, MAX_ERROR_CHARACTERS),
            timed_out=timed_out,
            error_frames=finished.error_frames,
            sent_span=finished.sent_span,
            end_date=end_date,
            intervention=self.intervention or "",
        )
        self._records_at_end = self.log.records_written
        self.log.console.write_fact(self._ended)
        with suppress_errors("forward the last lines"):
            self.log.flush()

    @suppress_errors("follow the task's stack")
    def _start_monitor(self) -> None:
        if self._receiver and self._pid and (received := self._receiver.receive(self._pid)):
            from podlight_airflow.stacks import monitor

            silent_seconds = get_plugin_settings().silent_seconds
            self._monitor = monitor.TaskMonitor(
                *received, self.log, self._started_at, silent_seconds
            )

    @suppress_errors("report the task's last stack")
    def _stop_monitor(self, signal: int | None, timed_out: bool) -> None:
        monitor, self._monitor = self._monitor, None
        if self._receiver:
            self._receiver.close()
        if monitor:
            stopped = not self.finished.state or self.finished.error_type == TERMINATED
            monitor.close(signal, timed_out, interrupted=stopped)

    @suppress_errors("sample the task's memory")
    def _sample_memory(self, pid: int) -> None:
        """Report each step of a fifth, up or down, and 0 at the end if there was one."""

        def report(rss: int) -> int:
            fact = MemoryGrew(started_at=self._started_at, sampled_at=time.time(), rss_bytes=rss)
            self.log.console.write_fact(fact)
            return rss

        initial, reported = measure_rss(pid), 0
        while not self._stop_sampling.wait(MEMORY_SAMPLE_SECONDS):
            rss, last = measure_rss(pid), reported or initial
            # A process that has exited measures 0, and may be the one that the kernel killed.
            if rss and abs(rss - last) >= max(last // 5, MEMORY_STEP_BYTES):
                reported = report(rss)
        if reported:
            report(0)


def measure_rss(pid: int) -> int:
    """The resident memory of a process and its descendants, in bytes. 0 if it has exited."""
    total = 0
    with suppress(OSError):
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as statm:
            total = int(statm.read(256).split()[1]) * resource.getpagesize()
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as children:
                total += sum(measure_rss(int(child)) for child in children.readall().split())
    return total
