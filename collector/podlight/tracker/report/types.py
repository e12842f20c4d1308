"""The report, as the API and `--json` give it. Times are Unix seconds."""

import msgspec

from podlight.tracker.advice.types import Advice


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """`cost` is the sum of the five parts that follow it."""

    attempts: int
    failures: int
    retries: int
    run_seconds: float
    mean_cores: float
    """This and the next are what was held, on average, while any pod was."""
    mean_gib: float
    log_bytes: int
    cost: float
    used: float
    idle: float
    startup: float
    failed: float
    components: float


class Share(Figures, frozen=True, kw_only=True):
    name: str


class TaskRow(Figures, frozen=True, kw_only=True):
    install: str
    team: str
    dag_id: str
    task_id: str
    owner: str
    outcomes: dict[str, int]
    """Attempts by state and, if they did not succeed, by cause, as in `failed: oom_killed`."""


class ComponentRow(Figures, frozen=True, kw_only=True):
    install: str
    team: str
    component: str


class Day(Figures, frozen=True, kw_only=True):
    date: str


class Span(msgspec.Struct, frozen=True, kw_only=True):
    since: float
    until: float
    partial: bool
    """The data does not cover all of it."""
    why_partial: str
    totals: Figures
    days: list[Day]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """Each list but `days` has the greatest first."""

    format: int = 1
    estimate: bool = True
    cluster: str
    scope: str
    """Whose tasks it is about, in words."""
    currency: str
    timezone: str
    period: Span
    previous: Span
    tasks: list[TaskRow]
    components: list[ComponentRow]
    teams: list[Share]
    outcomes: list[Share]
    pod_sizes: list[Share]
    capacity_types: list[Share]
    airflow_versions: list[Share]
    advice: Advice
