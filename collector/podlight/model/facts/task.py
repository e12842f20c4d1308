"""What the plugin says of an attempt."""

from typing import Literal

import msgspec

Intervention = Literal[
    "", "cleared", "marked_failed", "marked_success", "marked_skipped", "deleted"
]
"""What someone did in Airflow to a task instance that had not ended. Empty if that is not known."""


class Started(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="started", gc=False
):
    """A process began to run the attempt. A deferred or rescheduled attempt has several."""

    started_at: float
    """When the process took the attempt on. It also pairs this fact with its `Ended`."""
    ti_id: str = ""
    queue: str = ""
    pool: str = ""
    max_tries: int | None = None
    """Airflow retries a failed attempt whose `try_number` is at most this."""
    airflow_version: str = ""
    plugin_version: str = ""
    traceparent: str = ""
    """The W3C context of this process's span, or of Airflow's for the task if `airflow_traces`."""
    airflow_traces: bool = False
    """Airflow's own tracing is on, so it sends the spans of the run and the task."""
    run_type: str = ""
    logical_date: float | None = None
    run_after: float | None = None
    data_interval: tuple[float, float] | None = None

    run_started_at: float | None = None
    """The run's `start_date`. It tells a run from a deleted one that had the same id."""
    start_date: float | None = None
    """The task instance's `start_date`, from which Airflow counts its duration."""
    python_version: str = ""
    conf_hash: str = ""
    """The id of a key, and a hash of the run's conf with that key. `params_hash` is alike."""
    # The rest is known once the DAG is parsed, so it comes in a second, fuller fact.
    executing_at: float | None = None
    """When Airflow's boot ended and the task's own code began."""
    operator: str = ""
    owner: str = ""
    tags: tuple[str, ...] = ()
    dag_hash: str = ""
    """A hash of the DAG's file."""
    params_hash: str = ""
    sends_span: bool = False
    """The process will send the span that `traceparent` names, and the task's own beneath it."""


class Ended(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="ended", gc=False):
    """That process finished with the attempt. None of its lines follow this fact."""

    started_at: float
    ended_at: float
    state: str
    """Airflow's word: success, failed, skipped, up_for_retry, up_for_reschedule, deferred,
    awaiting_input, or server_terminated when someone set the state or cleared the task."""
    exit_code: int | None = None
    signal: int | None = None
    cpu_seconds: float | None = None
    """Of the task's process and the children that it waited for."""
    peak_rss_bytes: int | None = None
    error_type: str = ""
    error: str = ""
    """The exception's message, masked and cut short."""
    timed_out: bool = False
    sent_span: bool = False
    """The process lived to send its span."""
    end_date: float | None = None
    """When the task's code was done, as Airflow is told. The rest until `ended_at` is teardown."""
    intervention: Intervention = ""
    error_frames: tuple[str, ...] = ()
    """The task's own last frames in the traceback, each as `file:function`, the innermost last."""


class MemoryGrew(msgspec.Struct, frozen=True, kw_only=True, tag="memory", gc=False):
    """A process on a shared worker has grown. If the worker dies of OOM, this says which did."""

    started_at: float
    sampled_at: float
    rss_bytes: int
