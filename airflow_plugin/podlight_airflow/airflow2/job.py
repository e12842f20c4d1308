"""`airflow tasks run --local` is the task's parent process, so the console is written from here."""

import os
import resource
import secrets
import time
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import msgspec
import wrapt

from podlight_airflow import versions
from podlight_airflow.airflow2 import raw_task
from podlight_airflow.airflow2.channel import ChannelParser, ChannelWriter
from podlight_airflow.airflow2.handlers import format_time, send_records
from podlight_airflow.console import write_all
from podlight_airflow.execution import TaskEvent, to_seconds
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import require_masker
from podlight_airflow.reporter import AttemptReporter
from podlight_airflow.threads import create_lock, start_thread

DRAIN_SECONDS = 10

# Airflow's masker holds a lock of RE2's while it works. A fork must not inherit that lock held.
_masking = create_lock()
os.register_at_fork(
    before=_masking.acquire, after_in_parent=_masking.release, after_in_child=_masking.release
)


def attach(module: Any) -> None:
    from airflow.task.task_runner.base_task_runner import BaseTaskRunner

    versions.require(module._run_task_by_local_task_job, "args", "ti")
    versions.require(module._run_raw_task, "args", "ti")
    versions.require(module.LocalTaskJobRunner.handle_task_exit, "return_code")
    versions.require(module.LocalTaskJobRunner.heartbeat_callback)
    versions.require(BaseTaskRunner._read_task_logs, "stream")
    versions.require(versions.import_masker().SecretsMasker.add_mask, "secret", "name")
    require_masker()

    wrapt.wrap_function_wrapper(module, "_run_task_by_local_task_job", _run_job)
    wrapt.wrap_function_wrapper(module, "_run_raw_task", raw_task.run_task)
    wrapt.wrap_function_wrapper(module, "LocalTaskJobRunner.handle_task_exit", _handle_exit)
    wrapt.wrap_function_wrapper(module, "LocalTaskJobRunner.heartbeat_callback", _heartbeat)
    wrapt.wrap_function_wrapper(BaseTaskRunner, "_read_task_logs", _read_task_logs)


class _ChannelReader:
    """Reads the channel in a thread, and hands the task's lines and events to the reporter."""

    current: "_ChannelReader | None" = None

    def __init__(self, ti: Any) -> None:
        self._ti = ti
        self.reporter = AttemptReporter(ti)
        self.context = self.reporter.prepare(ti.get_dagrun(), ti.max_tries)
        self.exit_code: int | None = None
        self.external_state: str | None = None
        """The state for which the job stopped its task. Empty if the row was deleted."""
        self._started = False
        self._fd, writing = os.pipe()
        self.writer = ChannelWriter(writing, secrets.token_hex(12))
        self._drained = start_thread(self._read)

    def close(self) -> None:
        self.writer.send("end", None)
        os.close(self.writer.fd)
        self._drained.wait(DRAIN_SECONDS)
        if not self._started:
            if self.exit_code is None or self._ti.state != "running":
                return  # Airflow did not let this job run the attempt.
            self.reporter.report_start(None, to_seconds(self._ti.start_date))
        finished, state = self.reporter.finished, self.external_state
        # The job also stops a task that has set its own state, if its listeners take too long.
        overtime = (finished.state, finished.error_type) == (state, "AirflowTaskTerminated")
        if state is not None and not overtime:
            self.reporter.intervention = versions.name_intervention(state) if state else "deleted"
        # A killed task stays `running` until the scheduler notices, and then becomes this.
        if_killed = "up_for_retry" if self._ti.is_eligible_to_retry() else "failed"
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.reporter.report_end(
            finished.state or if_killed, self.exit_code, usage, finished.end_date
        )

    def _read(self) -> None:
        """Nothing here may log: that would write to the pipe which only this thread empties."""
        parser, ended = ChannelParser(self.writer.token), False
        while not ended and (data := os.read(self._fd, 1 << 16)):
            with _masking, suppress_errors("read the task's lines"):
                for kind, body in parser.feed(data):
                    ended = ended or kind == "end"
                    self._handle(kind, body)
        for kind, body in parser.finish():
            self._handle(kind, body)
        os.close(self._fd)

    @suppress_errors("write a line")
    def _handle(self, kind: str, body: Any) -> None:
        if kind == "output":
            at = format_time(time.time())
            kind = "record"
            body = {"timestamp": at, "level": "info", "event": body, "logger": "task.stdout"}
        if kind == "record":
            body["event"] = versions.import_masker().redact(body["event"])
            self.reporter.log.write(body)
        elif kind == "secret":
            versions.import_masker().mask_secret(*body)
        elif kind == "start":
            self._started = True
            self.reporter.report_start(*body)
        elif kind == "event":
            self.reporter.handle_event(msgspec.convert(body, TaskEvent))


def _run_job(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    options, ti = args
    with ExitStack() as stack:
        if not options.interactive:
            stack.enter_context(raw_task.protect_shared_console())
            with suppress_errors("follow the task"):
                _ChannelReader.current = reader = _ChannelReader(ti)
                stack.callback(suppress_errors("report the task's end")(reader.close))
                stack.enter_context(raw_task.export_context(reader.context, reader.writer))
                stack.enter_context(send_records(reader.writer))
                reader.reporter.claim_console()
        return wrapped(*args, **kwargs)


def _handle_exit(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if (reader := _ChannelReader.current) and reader.exit_code is None:
        with suppress_errors("read the task's exit code"):
            reader.exit_code = int(args[0] if args else kwargs["return_code"])
    return wrapped(*args, **kwargs)


def _heartbeat(wrapped: Any, job: Any, args: Any, kwargs: Any) -> Any:
    """See whether the job decides to stop a task whose state someone else has set."""
    result = wrapped(*args, **kwargs)
    with suppress_errors("read why Airflow stopped the task"):
        reader = _ChannelReader.current
        if reader and job.terminating and not reader.reporter.finished.state:
            state = versions.read_enum(job.task_instance.state)
            reader.external_state = None if state == "running" else state
    return result


def _read_task_logs(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """With `run_as_user`, sudo closes our pipe, so messages come with the output Airflow reads."""
    if not (reader := _ChannelReader.current):
        return wrapped(*args, **kwargs)
    stream, token = args[0], reader.writer.token

    def readline() -> str:
        unfinished = ""
        while token in (line := stream.readline()):
            output, _, message = line.partition(token)
            unfinished += output
            write_all(reader.writer.fd, (token + message).encode())
        return str(unfinished + line)

    return wrapped(SimpleNamespace(readline=readline))
