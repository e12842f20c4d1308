"""What passes between the process that runs a task and the one that watches it."""

import msgspec

from podlight.model.attempt import AttemptId


class Brief(msgspec.Struct, frozen=True):
    """What the task's process is told."""

    attempt: AttemptId
    traceparent: str
    airflow_traces: bool


class Executing(msgspec.Struct, frozen=True, tag=True):
    """The DAG is parsed, and the task's own code is about to run."""

    at: float
    operator: str
    owner: str
    pool: str
    tags: tuple[str, ...]
    timeout_seconds: float | None
    sends_span: bool


class Outcome(msgspec.Struct, frozen=True, tag=True):
    """The task's own code has returned or raised."""

    state: str = ""
    error_type: str = ""
    error: str = ""
    timed_out: bool = False
    sent_span: bool = False


Note = Executing | Outcome
