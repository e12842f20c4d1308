"""The task runner knows the parsed task and its exception, and sends events as log records."""

from typing import Any

import msgspec
import wrapt

from podlight_airflow import versions
from podlight_airflow.execution import TaskContext, TaskEvent, TaskExecution
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import require_masker

CONTEXT_KEY = "podlight"
"""Where in a task instance's `context_carrier` the supervisor puts the `TaskContext`."""
EVENT_KEY = "podlight_event"
"""The field of a log record in which the runner sends a `TaskEvent` back."""


def attach(module: Any) -> None:
    versions.require(module.run, "ti", "context", "log")
    versions.require(module.finalize)
    versions.require_attributes(module.RuntimeTaskInstance, "context_carrier", "task")
    require_masker()
    wrapt.wrap_function_wrapper(module, "run", _run)
    wrapt.wrap_function_wrapper(module, "finalize", _finalize)


def _run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    execution = None
    with suppress_errors("describe the task"):
        execution = _start_execution(*args, **kwargs)
    result = wrapped(*args, **kwargs)
    if execution:
        with suppress_errors("report how the task ended"):
            state, message, error = result
            # The message of a task that defers has no end date.
            execution.finish(versions.read_enum(state), getattr(message, "end_date", None), error)
    return result


def _start_execution(ti: Any, context: Any, log: Any) -> TaskExecution | None:
    def send(event: TaskEvent) -> None:
        # No logging level filters this one out.
        log.critical("", **{EVENT_KEY: msgspec.json.encode(event).decode()})

    # It is missing when no supervisor of ours listens, as under `airflow dags test`.
    if not (encoded := (ti.context_carrier or {}).pop(CONTEXT_KEY, None)):
        return None
    execution = TaskExecution(msgspec.json.decode(encoded, type=TaskContext), ti.task, send)
    execution.report_dependencies(ti)
    return execution


def _finalize(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return wrapped(*args, **kwargs)
    finally:
        if TaskExecution.current:
            with suppress_errors("send the task's spans"):
                TaskExecution.current.close()
