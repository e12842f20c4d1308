"""The advice, as the API and `--json` give it. Savings are over the last seven days."""

import msgspec


class _Part(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Sizes(_Part, frozen=True, kw_only=True):
    """0 means that it is not set."""

    request_millicores: int
    limit_millicores: int
    request_mib: int
    limit_mib: int


class Sizing(_Part, frozen=True, kw_only=True):
    install: str
    dag_id: str
    task_id: str
    samples: int
    oom_kills: int
    peak_mib: int
    current: Sizes
    advised: Sizes
    weekly_saving: float
    """Below zero if the task needs more than it asks for."""
    snippet: str


class Outcome(_Part, frozen=True, kw_only=True):
    pods: int
    start_seconds: float
    """The sum over all attempts of the time until the task's own code ran."""
    cost: float


class WarmPool(_Part, frozen=True, kw_only=True):
    """A queue's short tasks as they ran, and as a model says they would on warm workers."""

    install: str
    queue: str
    tasks: list[tuple[str, str]]
    """The DAG and the id of each task to move."""
    attempts: int
    worker_slots: int
    worker_cores: float
    worker_gib: float
    recorded: Outcome
    model: Outcome
    weekly_saving: float


class Deferral(_Part, frozen=True, kw_only=True):
    """A KubernetesPodOperator task whose launcher's pod only waits."""

    install: str
    dag_id: str
    task_id: str
    attempts: int
    waited_seconds: float
    weekly_saving: float


class Advice(_Part, frozen=True, kw_only=True):
    """Each list has the greatest saving first. They overlap, so their savings do not add up."""

    currency: str
    min_samples: int
    sizing: list[Sizing]
    warm_pools: list[WarmPool]
    deferrals: list[Deferral]
