"""What the plugin does inside the task's own process, and the events that it sends from there."""

import os
import time
import traceback
from base64 import b32encode
from collections.abc import Callable
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec
import wrapt

from podlight.config.otlp import choose_protocol
from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import format_tag
from podlight.model.facts import ConsoleBody
from podlight.model.facts.launch import Attached, Launched, Relayed
from podlight.model.trace import derive_attempt_span, parse_traceparent
from podlight_airflow import dependencies, fingerprints, versions
from podlight_airflow.guard import suppress_errors
from podlight_airflow.masking import mask_text, remove_pod_dump
from podlight_airflow.settings import can_sample_stacks, get_plugin_settings

if TYPE_CHECKING:
    from podlight_airflow.spans import TaskTrace
    from podlight_airflow.stacks.sampler import StackSampler

MAX_EVENT_CHARACTERS = 20_000
"""The parent process masks an event's text again, with the secrets that only it knows."""

_TIMEOUTS = {"AirflowTaskTimeout", "AirflowSensorTimeout"}
TERMINATED = "AirflowTaskTerminated"


class TaskContext(msgspec.Struct, frozen=True):
    """What the parent process tells the task's process."""

    attempt: AttemptId
    traceparent: str
    airflow_traces: bool
    stacks_address: str = ""
    """Where the parent takes the samples of the task's stack, if it does."""


class TaskStarted(msgspec.Struct, frozen=True, tag=True):
    """The DAG is parsed, and the task's own code is about to run."""

    at: float
    operator: str
    owner: str
    pool: str
    tags: tuple[str, ...]
    timeout_seconds: float | None
    sends_span: bool
    dag_hash: str = ""
    params_hash: str = ""


class TaskFinished(msgspec.Struct, frozen=True, tag=True):
    """The task's own code has returned or raised."""

    state: str = ""
    end_date: float | None = None
    error_type: str = ""
    error: str = ""
    timed_out: bool = False
    sent_span: bool = False
    error_frames: tuple[str, ...] = ()


class EncodedFact(msgspec.Struct, frozen=True, tag=True):
    """A fact that holds only ids, encoded so that the masker alters none of them."""

    base32: str
    """Airflow takes JSON in Base64 for a token, and masks that."""


TaskEvent = EncodedFact | TaskStarted | TaskFinished | Launched | Attached | Relayed


class TaskExecution:
    """Follows a task's own code. *send* takes an event to the parent's `AttemptReporter`."""

    current: "TaskExecution | None" = None
    """A process runs one task at most."""

    def __init__(self, context: TaskContext, task: Any, send: Callable[[TaskEvent], None]) -> None:
        TaskExecution.current = self
        self.attempt = context.attempt
        self.send = send
        self.trace: TaskTrace | None = None
        self._context = context
        self._finished = TaskFinished()
        operator = str(getattr(task, "operator_name", None) or task.task_type)
        with suppress_errors("start the task's span"):
            if (protocol := choose_protocol()) or context.airflow_traces:
                from podlight_airflow import spans

                self.trace = spans.TaskTrace(context, operator, protocol)
                os.environ["TRACEPARENT"] = self.traceparent()
        if get_plugin_settings().tag_connections:
            _tag_connections(context.attempt)
        dag_hash = params_hash = ""
        with suppress_errors("hash the DAG file and the params"):
            dag_hash = fingerprints.hash_dag_file(task.dag.fileloc)
            params_hash = fingerprints.hash_values(self.attempt.dag_id, task.params)
        self._sampler: StackSampler | None = None
        if context.stacks_address:
            with suppress_errors("sample the task's stack"):
                from podlight_airflow.stacks import sampler

                self._sampler = sampler.StackSampler(context.stacks_address)
        timeout = task.execution_timeout
        send(
            TaskStarted(
                at=time.time(),
                operator=operator,
                owner=str(task.owner),
                pool=str(task.pool),
                tags=tuple(sorted(task.dag.tags or ())),
                timeout_seconds=timeout.total_seconds() if timeout else None,
                sends_span=bool(self.trace and self.trace.sends_span),
                dag_hash=dag_hash,
                params_hash=params_hash,
            )
        )

    @suppress_errors("report the task's dependencies")
    def report_dependencies(self, ti: Any) -> None:
        """Call this before the task's own code runs."""
        dependencies.report_dependencies(ti, self.attempt, self.send_fact)

    def send_fact(self, fact: ConsoleBody) -> None:
        """Have the parent print a fact that holds only ids."""
        self.send(EncodedFact(b32encode(msgspec.json.encode(fact)).decode()))

    def traceparent(self) -> str:
        """The span under which a child process or a pod should put its own."""
        if self.trace:
            return self.trace.read_current().traceparent()
        span = parse_traceparent(self._context.traceparent)
        return derive_attempt_span(span.trace_id, self.attempt).traceparent() if span else ""

    def finish(self, state: str, end_date: datetime | None, error: BaseException | None) -> None:
        """Report how the task's code ended. Its callbacks may still follow."""
        self._finished = TaskFinished(state, to_seconds(end_date))
        if error is not None:
            with suppress_errors("describe the task's error"):
                self._finished = msgspec.structs.replace(
                    self._finished,
                    error_type=type(error).__name__,
                    error=mask_text(remove_pod_dump(str(error)), MAX_EVENT_CHARACTERS),
                    timed_out=any(kind.__name__ in _TIMEOUTS for kind in type(error).__mro__),
                )
            with suppress_errors("list the error's frames"):
                frames = _list_own_frames(error)
                self._finished = msgspec.structs.replace(self._finished, error_frames=frames)
                stopped = self._finished.timed_out or self._finished.error_type == TERMINATED
                if self._sampler and stopped:
                    self._sampler.record_error(error)
        self.send(self._finished)
        if self.trace:
            self.trace.finish(state, error)

    def close(self) -> None:
        """Stop sampling, and send the spans."""
        if self._sampler:
            self._sampler.close()
        if self.trace and self.trace.close():
            self.send(msgspec.structs.replace(self._finished, sent_span=True))


@suppress_errors("load what the task's process needs")
def preload_task_modules() -> None:
    """Call this before forking that process. A worker then imports them once for all its tasks."""
    if can_sample_stacks():
        import_module("podlight_airflow.stacks.sampler")
    if choose_protocol():
        import_module("podlight_airflow.spans")


def _list_own_frames(error: BaseException) -> tuple[str, ...]:
    """Name where the task's own code raised. A line number would change with every edit."""
    from podlight.model.cause import MAX_FRAMES
    from podlight_airflow.stacks.frames import locate

    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    raw = [(one.co_filename, one.co_qualname, 0) for one in codes]
    own = [one for one in locate(tuple(reversed(raw))).frames if one.own][:MAX_FRAMES]
    return tuple(mask_text(f"{one.file}:{one.function}", 200) for one in reversed(own))


def to_seconds(date: datetime | None) -> float | None:
    """One of Airflow's dates, which may be empty, as facts have it."""
    return date.timestamp() if date else None


def _tag_connections(attempt: AttemptId) -> None:
    """Name this process's database connections after its attempt, unless the user names them."""
    tag = format_tag(attempt)
    # libpq reads this, so it covers psycopg, psql and every child process.
    os.environ.setdefault("PGAPPNAME", tag)

    def connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return wrapped(*args, **{**kwargs, "program_name": kwargs.get("program_name") or tag})

    def attach(module: Any) -> None:
        with suppress_errors("tag PyMySQL's connections"):
            versions.require(module.Connection.__init__, "program_name")
            wrapt.wrap_function_wrapper(module, "Connection.__init__", connect)

    wrapt.register_post_import_hook(attach, "pymysql.connections")
