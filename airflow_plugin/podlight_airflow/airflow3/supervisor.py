"""The supervisor gets every line of its task and masks it, so the console is written from here."""

import enum
import os
import resource
import signal
from contextvars import ContextVar
from typing import Any

import msgspec
import psutil
import structlog
import wrapt

from podlight_airflow import versions
from podlight_airflow.airflow3.processors import BRIEF_KEY, NOTE_KEY, add_copier
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Note
from podlight_airflow.recording import Recording

# Like psutil's own: Airflow tells a signal from an exit code by its having a name.
_Killed: Any = enum.IntEnum("_Killed", {one.name: -one.value for one in signal.Signals})  # type: ignore[misc]


class _Supervision:
    """What the wrappers learn of one attempt."""

    def __init__(self, ti: Any, log_path: str) -> None:
        self.ti = ti
        self.recording = Recording(versions.identify(ti, log_path))
        self.process: Any = None
        self.used: resource.struct_rusage | None = None


class _DiscreetLog:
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


_current: ContextVar[_Supervision | None] = ContextVar("podlight_supervision", default=None)


def attach(module: Any) -> None:
    from airflow.sdk.api.client import TaskInstanceOperations

    supervise = versions.name_supervise()
    versions.require(getattr(module, supervise), "ti", "log_path", "subprocess_logs_to_stdout")
    versions.require(module._configure_logging, "log_path")
    versions.require(module.ActivitySubprocess.wait)
    versions.require(module.ActivitySubprocess.final_state.fget)
    versions.require(TaskInstanceOperations.start, "pid")

    module.log = _DiscreetLog(module.log)
    wrapt.wrap_function_wrapper(module, supervise, _supervise)
    wrapt.wrap_function_wrapper(module, "_configure_logging", _configure_logging)
    wrapt.wrap_function_wrapper(module, "ActivitySubprocess.wait", _wait)
    wrapt.wrap_function_wrapper(TaskInstanceOperations, "start", _start)


def _supervise(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    supervision = None
    with suppress_errors("follow the task"):
        if log_path := kwargs.get("log_path"):
            supervision = _Supervision(kwargs["ti"], log_path)
    # Airflow's own copy would double each line, and under the LocalExecutor is not masked.
    kwargs = {**kwargs, "subprocess_logs_to_stdout": False}
    if supervision is None:
        return wrapped(*args, **kwargs)
    token = _current.set(supervision)
    try:
        return wrapped(*args, **kwargs)
    finally:
        _current.reset(token)
        with suppress_errors("report the task's end"):
            process = supervision.process
            code = process._exit_code if process else None
            supervision.recording.report_end(
                versions.read_word(process.final_state) if process else "failed",
                None if code is None else int(code),
                supervision.used,
            )


def _configure_logging(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    if supervision := _current.get():
        recording = supervision.recording

        def take_notes(logger: Any, method: str, record: dict[str, Any]) -> dict[str, Any]:
            if NOTE_KEY not in record:
                return record
            with suppress_errors("read the task's note"):
                recording.take_note(msgspec.json.decode(record[NOTE_KEY], type=Note))
            raise structlog.DropEvent

        with suppress_errors("copy the task's lines"):
            logger = result[0]
            logger._processors = [take_notes, *add_copier(logger._processors, recording.log)]
    return result


def _start(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The API server has let this process run the attempt, and the runner is told next."""
    context = wrapped(*args, **kwargs)
    if supervision := _current.get():
        with suppress_errors("report the task's start"):
            ti = supervision.ti
            brief = supervision.recording.prepare(ti, context.dag_run, context.max_tries)
            supervision.recording.report_start()
            carried = {BRIEF_KEY: msgspec.json.encode(brief).decode()}
            ti.context_carrier = {**(ti.context_carrier or {}), **carried}
    return context


def _wait(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if (supervision := _current.get()) and supervision.process is None:
        supervision.process = process
        with suppress_errors("measure the task"):
            child = getattr(process._process, "_impl", process._process)
            if isinstance(child, psutil.Process):
                _measure(child, supervision)
    return wrapped(*args, **kwargs)


def _measure(child: Any, supervision: _Supervision) -> None:
    """Reap the child with wait4: only that gives one child's peak in a worker that runs many."""
    stock_wait = child.wait

    def wait(timeout: float | None = None) -> Any:
        if timeout != 0:
            return stock_wait(timeout)
        try:
            reaped, status, used = os.wait4(child.pid, os.WNOHANG)
        except ChildProcessError:
            return stock_wait(timeout)
        if not reaped:
            raise psutil.TimeoutExpired(0, child.pid)
        supervision.used = used
        code = os.waitstatus_to_exitcode(status)
        return next((one for one in _Killed if one == code), code)

    child.wait = wait
