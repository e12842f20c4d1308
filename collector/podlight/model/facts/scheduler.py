"""What Airflow's metadata database says of an attempt."""

import msgspec

from podlight.model.facts.task import Intervention


class Scheduled(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="scheduled"):
    """The attempt's whole row at one moment. One that has ended outranks one that has not."""

    state: str
    """Airflow's word, such as scheduled, queued, running, deferred, success or up_for_retry."""
    run_after: float | None = None
    run_started_at: float | None = None
    scheduled_at: float | None = None
    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    heartbeat_lost: bool = False
    """The scheduler failed the attempt because its heartbeats stopped."""
    max_tries: int | None = None
    ti_id: str = ""
    queue: str = ""
    pool: str = ""
    operator: str = ""
    owner: str = ""
    tags: tuple[str, ...] = ()
    run_type: str = ""
    logical_date: float | None = None
    data_interval: tuple[float, float] | None = None
    traceparent: str = ""
    """A W3C context within the run's trace."""
    intervention: Intervention = ""
