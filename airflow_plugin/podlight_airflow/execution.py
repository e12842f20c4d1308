"""What the plugin does inside the task's own process."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from podlight.config.otlp import choose_protocol
from podlight.model.trace import derive_attempt_span, parse_traceparent
from podlight_airflow import versions
from podlight_airflow.connections import tag_connections
from podlight_airflow.guard import suppress_errors
from podlight_airflow.notes import Brief, Executing, Note, Outcome
from podlight_airflow.settings import get_settings

if TYPE_CHECKING:
    from podlight_airflow.spans import TaskTrace

_TIMEOUTS = {"AirflowTaskTimeout", "AirflowSensorTimeout"}
_MAX_NOTED_CHARACTERS = 20_000


class Execution:
    """The run of a task's own code. *tell* takes a note to the process that watches this one."""

    current: "Execution | None" = None
    """A process runs one task at most."""

    def __init__(self, brief: Brief, task: Any, tell: Callable[[Note], None]) -> None:
        Execution.current = self
        self.attempt = brief.attempt
        self._brief = brief
        self._tell = tell
        self._outcome = Outcome()
        self._trace: TaskTrace | None = None
        operator = str(getattr(task, "operator_name", None) or task.task_type)
        with suppress_errors("start the task's span"):
            if (protocol := choose_protocol()) or brief.airflow_traces:
                from podlight_airflow import spans

                self._trace = spans.TaskTrace(brief, operator, protocol)
                os.environ["TRACEPARENT"] = self.traceparent()
        if get_settings().plugin.tag_connections:
            tag_connections(brief.attempt)
        timeout = task.execution_timeout
        tell(
            Executing(
                at=time.time(),
                operator=operator,
                owner=str(task.owner),
                pool=str(task.pool),
                tags=tuple(sorted(task.dag.tags or ())),
                timeout_seconds=timeout.total_seconds() if timeout else None,
                sends_span=bool(self._trace and self._trace.sends_span),
            )
        )

    def traceparent(self) -> str:
        """The span under which a child process or a pod should put its own."""
        if self._trace:
            return self._trace.read_current().traceparent()
        span = parse_traceparent(self._brief.traceparent)
        return derive_attempt_span(span.trace_id, self.attempt).traceparent() if span else ""

    def conclude(self, state: str, error: BaseException | None) -> None:
        """Note how the task's code ended. Its callbacks may still follow."""
        self._outcome = Outcome(state)
        if error is not None:
            with suppress_errors("describe the task's error"):
                # It is masked before it is cut, since a part of a secret would not be recognised.
                text = versions.redact(str(error))[:_MAX_NOTED_CHARACTERS]
                self._outcome = Outcome(
                    state,
                    error_type=type(error).__name__,
                    error=text.encode(errors="replace").decode(),
                    timed_out=any(kind.__name__ in _TIMEOUTS for kind in type(error).__mro__),
                )
        self._tell(self._outcome)
        if self._trace:
            self._trace.conclude(state, error)

    def close(self) -> None:
        """Send the spans."""
        if self._trace and self._trace.close():
            self._tell(msgspec.structs.replace(self._outcome, sent_span=True))
