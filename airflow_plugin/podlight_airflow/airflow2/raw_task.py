"""`airflow tasks run --raw` runs the task's code, and sends all that it prints to its job."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec

from podlight_airflow import versions
from podlight_airflow.airflow2.channel import ChannelWriter
from podlight_airflow.airflow2.handlers import send_records
from podlight_airflow.console import is_executor_pod
from podlight_airflow.execution import TaskContext, TaskExecution, to_seconds
from podlight_airflow.guard import suppress_errors

_VARIABLE = "_PODLIGHT_TASK_CONTEXT"

_inherited: list[ChannelWriter] = []
"""Holds the job's writer in the job and its forks, but not in a process that sudo started."""
_unmasked_fds: list[int] = []
"""In a job on a shared console and in its forks: where a child process's output would go."""


@contextmanager
def protect_shared_console() -> Iterator[None]:
    """In the job: if no channel can be set up, have the task's process discard its raw output.

    The worker has announced that its console is masked, and a child process's output would not be.
    """
    _unmasked_fds.extend(() if is_executor_pod() else (1, 2))
    try:
        yield
    finally:
        _unmasked_fds.clear()


@contextmanager
def export_context(context: TaskContext, writer: ChannelWriter) -> Iterator[None]:
    """In the job: pass these to the task's process, whether that is forked or started anew."""
    os.environ[_VARIABLE] = msgspec.json.encode((context, writer.token)).decode()
    _inherited.append(writer)
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)
        _inherited.clear()


def run_task(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Wraps Airflow's `_run_raw_task`."""
    ti, execution, error = args[1], None, None
    with ExitStack() as stack:
        with suppress_errors("describe the task"):
            execution = _start_execution(ti, stack)
        try:
            return wrapped(*args, **kwargs)
        except BaseException as raised:
            error = raised
            raise
        finally:
            if execution:
                with suppress_errors("report how the task ended"):
                    state = versions.read_enum(ti.state)
                    execution.finish("" if state == "running" else state, ti.end_date, error)
                    execution.close()


def _start_execution(ti: Any, stack: ExitStack) -> TaskExecution | None:
    if not (encoded := os.environ.pop(_VARIABLE, None)):
        for fd in _unmasked_fds:
            os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), fd)  # noqa: SIM115
        return None
    context, token = msgspec.json.decode(encoded, type=tuple[TaskContext, str])
    if _inherited:
        writer = _inherited[0]
        # A child process that inherits these would bypass logging, and with it the masker.
        os.dup2(writer.fd, 1)
        os.dup2(writer.fd, 2)
    else:
        writer = ChannelWriter(os.dup(1), token)
        stack.enter_context(send_records(writer))

    masker = versions.import_masker().SecretsMasker
    stock_add_mask = masker.add_mask

    def add_mask(self: Any, secret: Any, name: Any = None) -> None:
        # Airflow calls this again for each string within a dictionary or a list.
        if isinstance(secret, str):
            writer.send("secret", [secret, name if isinstance(name, str) else None])
        stock_add_mask(self, secret, name)

    masker.add_mask = add_mask
    writer.send("start", [os.getpid(), to_seconds(ti.start_date)])
    execution = TaskExecution(
        context, ti.task, lambda event: writer.send("event", msgspec.to_builtins(event))
    )
    execution.report_dependencies(ti)
    return execution
