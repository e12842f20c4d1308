"""The supervisor gets every line of its task and masks it, so the console is written from here."""

import enum
import os
import resource
import signal
import sys
from contextlib import redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any

import msgspec
import psutil
import structlog
import wrapt

from podlight_airflow import versions
from podlight_airflow.airflow3.runner import CONTEXT_KEY, EVENT_KEY
from podlight_airflow.console import is_executor_pod, mark_duplicate
from podlight_airflow.execution import TaskEvent, preload_task_modules, to_seconds
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import require_masker
from podlight_airflow.reporter import AttemptReporter
from podlight_airflow.threads import Latch, create_lock, start_thread

EXIT_POLL_SECONDS = 0.01

_STATE_REQUESTS = ("heartbeat", "finish", "succeed", "retry", "defer", "reschedule")


def attach(module: Any) -> None:
    from airflow.sdk.api.client import TaskInstanceOperations
    from airflow.sdk.api.datamodels._generated import TIRunContext

    supervise, process = versions.name_supervise(), module.ActivitySubprocess
    versions.require(getattr(module, supervise), "ti", "log_path")
    versions.require(module._configure_logging, "log_path")
    versions.require(TaskInstanceOperations.start, "id", "pid", "when")
    versions.require(TaskInstanceOperations.finish, "when")
    versions.require_attributes(TaskInstanceOperations, *_STATE_REQUESTS)
    versions.require_attributes(TIRunContext, "dag_run", "max_tries", "next_kwargs")
    versions.require_attributes(process, "_exit_code", "_process", "final_state", "process_log")
    versions.require_attributes(process, "selector", "subprocess_logs_to_stdout")
    versions.require_attributes(process, "_register_pipe_readers", "_upload_logs", "wait")
    versions.require_attributes(structlog.BoundLoggerBase(None, [], {}), "_processors")
    require_masker()

    module.log = _SupervisorLogger(module.log)
    wrapt.wrap_function_wrapper(module, supervise, _supervise)
    wrapt.wrap_function_wrapper(module, "_configure_logging", _configure_logging)
    wrapt.wrap_function_wrapper(process, "_register_pipe_readers", _register_pipe_readers)
    wrapt.wrap_function_wrapper(process, "wait", _wait)
    wrapt.wrap_function_wrapper(process, "_upload_logs", _upload_logs)
    wrapt.wrap_function_wrapper(TaskInstanceOperations, "start", _start)
    for name in _STATE_REQUESTS:
        wrapt.wrap_function_wrapper(TaskInstanceOperations, name, _request_state)


class _SupervisedTask:
    """Holds what the wrappers learn of one attempt, and reports its end."""

    def __init__(self, ti: Any, log_path: str) -> None:
        self.ti = ti
        self.reporter = AttemptReporter(ti, log_path)
        self.process: Any = None
        self.end_date: float | None = None
        """The one that the supervisor itself sent to Airflow."""
        self._exit: tuple[int, resource.struct_rusage] | None = None
        self._lock = create_lock()
        self._closed = Latch()
        self._polled: Latch | None = None

    def measure(self, child: Any) -> None:
        """Reap the child with wait4, which gives one child's peak in a worker that runs many."""
        stock_wait = child.wait

        def wait(timeout: float | None = None) -> Any:
            if timeout != 0 and not self._exit:
                return stock_wait(timeout)
            try:
                code = self._reap(child.pid)
            except ChildProcessError:
                return stock_wait(timeout)
            if code is not None:
                return _name_exit_code(code)
            if not (self._polled or self.process.selector.get_map()):
                self._polled = start_thread(lambda: self._report_exit(child.pid))
            raise psutil.TimeoutExpired(0, child.pid)

        child.wait = wait

    def close(self) -> None:
        """Report the end as the supervisor saw it."""
        self._closed.set()
        if self._polled:
            self._polled.wait(1)
        code = self.process._exit_code if self.process else None
        self.reporter.report_end(
            versions.read_enum(self.process.final_state) if self.process else "failed",
            None if code is None else int(code),
            self._exit[1] if self._exit else None,
            self.end_date or self.reporter.finished.end_date,
        )

    def _reap(self, pid: int) -> int | None:
        with self._lock:
            if not self._exit:
                reaped, status, usage = os.wait4(pid, os.WNOHANG)
                if not reaped:
                    return None
                self._exit = os.waitstatus_to_exitcode(status), usage
            return self._exit[0]

    @suppress_errors("report the task's end")
    def _report_exit(self, pid: int) -> None:
        """Report a clean exit while the supervisor sleeps.

        A process closes its sockets just before it exits. A supervisor that looks in between has
        nothing left to wake it, and looks again only at its next heartbeat, 5 s later.
        """
        finished = self.reporter.finished
        if not finished.state or versions.is_dated_by_supervisor(finished.state):
            return
        with suppress(ChildProcessError):
            while self._reap(pid) is None and not self._closed.wait(EXIT_POLL_SECONDS):
                pass
        if self._exit and self._exit[0] == 0:
            self.reporter.report_end(finished.state, *self._exit, finished.end_date)


def _name_exit_code(code: int) -> int:
    """Like psutil, give a signal a name: Airflow tells it from an exit code by that."""
    with suppress(ValueError):
        name = signal.Signals(-code).name
        named: Any = enum.IntEnum("Negsignal", {name: code})  # type: ignore[misc]
        code = named[name]
    return code


class _SupervisorLogger:
    """The supervisor's own logger, less the messages that it exchanges with a task.

    Those hold rendered templates and secrets, as objects that the masker does not look into. They
    are logged at DEBUG, which Airflow 3.0's LocalExecutor prints whatever the level.
    """

    def __init__(self, log: Any) -> None:
        self._log = log

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)

    def debug(self, *args: Any, **fields: Any) -> Any:
        if "msg" in fields:
            fields["msg"] = type(fields["msg"]).__name__
        return self._log.debug(*args, **fields)


_current: ContextVar[_SupervisedTask | None] = ContextVar("podlight_task", default=None)


def _supervise(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    task = None
    with suppress_errors("follow the task"):
        if log_path := kwargs.get("log_path"):
            task = _SupervisedTask(kwargs["ti"], log_path)
            task.reporter.claim_console()
            preload_task_modules()
    token = _current.set(task)
    try:
        return wrapped(*args, **kwargs)
    finally:
        _current.reset(token)
        if task:
            with suppress_errors("report the task's end"):
                task.close()


def _configure_logging(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    if task := _current.get():

        def take_event(logger: Any, method: str, record: dict[str, Any]) -> dict[str, Any]:
            if EVENT_KEY not in record:
                return record
            with suppress_errors("read the task's event"):
                task.reporter.handle_event(msgspec.json.decode(record[EVENT_KEY], type=TaskEvent))
            raise structlog.DropEvent

        with suppress_errors("copy the task's lines"):
            logger = result[0]
            task.reporter.log.add_to(logger)
            logger._processors = [take_event, *logger._processors]
    return result


def _is_copied(task: _SupervisedTask | None, process: Any) -> bool:
    """Whether the logger that gets the task's lines really passes them to our console."""
    processors = getattr(process.process_log, "_processors", ())
    return task is not None and task.reporter.log.copy_record in processors


def _register_pipe_readers(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    """Switch Airflow's own console copy off where ours works, or where it would not be masked."""
    with suppress_errors("follow the task"):
        task = _current.get()
        if _is_copied(task, process) and task:
            task.process = process
        if (task and task.process) or not is_executor_pod():
            process.subprocess_logs_to_stdout = False
    return wrapped(*args, **kwargs)


def _start(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The API server has let this process run the attempt, and the runner is told next."""
    run_context = wrapped(*args, **kwargs)
    if task := _current.get():
        with suppress_errors("report the task's start"):
            given = dict(zip(("id", "pid", "when"), args, strict=False)) | kwargs
            context = task.reporter.prepare(run_context.dag_run, run_context.max_tries)
            start_date = versions.read_start_date(run_context, given["when"])
            task.reporter.report_start(given["pid"], to_seconds(start_date))
            if task.process:  # Otherwise the runner's events would end up in Airflow's log.
                carried = {CONTEXT_KEY: msgspec.json.encode(context).decode()}
                task.ti.context_carrier = {**(task.ti.context_carrier or {}), **carried}
    return run_context


def _request_state(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """See the end date that Airflow is sent, and why it refuses a heartbeat or a new state."""
    if not (task := _current.get()):
        return wrapped(*args, **kwargs)
    try:
        result = wrapped(*args, **kwargs)
    except Exception as error:
        with suppress_errors("read why Airflow stopped the task"):
            _read_refusal(task.reporter, error, is_heartbeat=wrapped.__name__ == "heartbeat")
        raise
    if wrapped.__name__ == "finish":
        task.end_date = to_seconds(kwargs.get("when"))
    return result


def _read_refusal(reporter: AttemptReporter, error: Any, is_heartbeat: bool) -> None:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status not in (404, 409, 410) or reporter.intervention is not None:
        return
    detail = error.detail if isinstance(error.detail, dict) else {}
    detail = detail.get("detail", detail)
    state = detail.get("current_state") or detail.get("previous_state") or ""
    if status != 409:
        reporter.intervention = versions.name_missing_row(status) if is_heartbeat else ""
    elif not state or state != reporter.finished.state:  # A repeated request finds its own state.
        reporter.intervention = versions.name_intervention(state)


def _wait(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if task := _current.get():
        task.process = process
        with suppress_errors("measure the task"):
            if isinstance(child := versions.find_child(process), psutil.Process):
                task.measure(child)
    return wrapped(*args, **kwargs)


class _DuplicateStdout(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Marks what is printed on behalf of a task, and leaves other threads' lines alone."""

    def write(self, text: str) -> Any:
        return self.__wrapped__.write(mark_duplicate(text) if _current.get() else text)


def _upload_logs(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    """With `write_stdout`, the upload to Elasticsearch or OpenSearch prints the whole log."""
    if not _is_copied(_current.get(), process) or isinstance(sys.stdout, _DuplicateStdout):
        return wrapped(*args, **kwargs)
    with redirect_stdout(_DuplicateStdout(sys.stdout)):
        return wrapped(*args, **kwargs)
