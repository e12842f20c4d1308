"""Defines the tracker's settings: prices, thresholds, advice, and who gets which message."""

from datetime import UTC, tzinfo
from typing import Annotated, Literal, get_args

import msgspec

from podlight.config.base import Positive, Section
from podlight.model.deadline import DeadlineKind, DeadlineRule, parse_rule

Event = Literal[
    "failed",
    "timed_out",
    "stopped",
    "too_long",
    "too_large",
    "stalled",
    "deadline_at_risk",
    "deadline_missed",
]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class NodePrice(Section, frozen=True, kw_only=True):
    """What some nodes cost. Every rule that matches a node applies, in order."""

    labels: dict[str, str]
    """Labels that the node must have, all among `exporter.node_labels`. Values may hold `*`."""
    core_hour: _Amount | None = None
    """Replaces the price of a core."""
    gib_hour: _Amount | None = None
    """Replaces the price of memory."""
    gpu_hour: _Amount | None = None
    """Replaces the price of a GPU."""
    factor: _Amount = 1
    """Multiplies all three prices, as for a spot discount."""


class Prices(Section, frozen=True, kw_only=True):
    """The defaults are round figures of the order of public clouds' on-demand prices."""

    currency: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z]{1,12}$")] = "USD"
    """The name that amounts are shown with. Nothing is converted."""
    core_hour: _Amount = 0.04
    """One core for an hour."""
    gib_hour: _Amount = 0.005
    """One GiB of memory for an hour."""
    gpu_hour: _Amount = 1.0
    """One GPU for an hour."""
    nodes: tuple[NodePrice, ...] = ()
    """Other prices, by the node's labels."""


class Threshold(Section, frozen=True, kw_only=True):
    """Thresholds for some tasks. A later rule overrides an earlier one, and 0 means no limit."""

    install: str = "*"
    """The installs that it is for. This and the next two may hold `*`."""
    dag: str = "*"
    """The DAGs."""
    task: str = "*"
    """The tasks."""
    minutes: _Amount | None = None
    """How long an attempt may run. 480 where no rule says."""
    cores: _Amount | None = None
    """How many cores a task may hold at once in one run. 40 where no rule says."""
    gib: _Amount | None = None
    """How much memory it may hold at once. 160 where no rule says."""


class DagDeadline(Section, frozen=True, kw_only=True):
    """By when some DAGs, or a task of theirs, must succeed. Give `by`, `within` or `max_age`."""

    install: str = "*"
    """The installs that it is for. This and the next may hold `*`."""
    dag: str
    """The DAGs."""
    task: str = ""
    """One task's id. Without it, the whole run."""
    by: str = ""
    """A time of day in `tracker.timezone`: `06:30`, or `06:30 mon-fri Europe/Berlin`."""
    within: str = ""
    """How long after a run was due, such as `2h`."""
    max_age: str = ""
    """How old the last success may be, such as `26h`."""

    def __post_init__(self) -> None:
        if not self.list_rules():
            raise ValueError("a deadline needs by, within or max_age")

    def list_rules(self) -> list[DeadlineRule]:
        given = ((kind, getattr(self, kind)) for kind in get_args(DeadlineKind))
        return [parse_rule(kind, text, self.task) for kind, text in given if text]


class Route(Section, frozen=True, kw_only=True):
    """A destination. It hears of the tasks that match each of its filters that is set."""

    url: str = ""
    """An Apprise URL. Set it from the environment, or use `url_file`."""
    url_file: str = ""
    """A file that holds the URL. It is read for each message, so its password can rotate."""
    installs: tuple[str, ...] = ()
    """Only these installs."""
    teams: tuple[str, ...] = ()
    """Only the installs of these teams."""
    owners: tuple[str, ...] = ()
    """Only tasks with one of these among their owners."""
    tags: tuple[str, ...] = ()
    """Only DAGs with one of these tags. A route with tags cannot take the report."""
    notices: tuple[Event, ...] = get_args(Event)
    """The notices that it takes: failed, timed_out, stopped, too_long, too_large, stalled,
    deadline_at_risk, deadline_missed."""
    report: bool = False
    """Whether it takes the report."""
    schedule: str = "0 8 * * mon"
    """When the report goes out: a cron expression, in `tracker.timezone`."""

    def __post_init__(self) -> None:
        if not (self.url or self.url_file):
            raise ValueError("a route needs url or url_file")
        if self.report and self.tags:
            raise ValueError("a report goes by install, team or owner, and not by tags")


class WarmWorkers(Section, frozen=True, kw_only=True):
    """The pool that warm-worker advice replays attempts through."""

    slots: Positive = 10
    """How many tasks a worker runs at once."""
    idle_seconds: _Amount = 300
    """How long a worker stays with no task. The pool scales to zero."""
    task_start_seconds: _Amount = 1
    """How long a task takes to start on a worker that is up."""
    max_task_minutes: _Amount = 30
    """A task that ever ran for longer keeps its own pods."""
    max_task_gib: _Amount = 2
    """So does one that ever needed more memory."""


class Tracker(Section, frozen=True, kw_only=True):
    """Notices, cost, advice and the report. It runs in the exporter."""

    timezone: str = "UTC"
    """Where days, months and schedules are counted, such as `Europe/Berlin`."""
    prices: Prices = Prices()
    thresholds: tuple[Threshold, ...] = ()
    """When a task is too long or too large."""
    deadlines: tuple[DagDeadline, ...] = ()
    """When DAGs and tasks must have succeeded. DAG tags add to these."""
    routes: dict[str, Route] = {}
    """Where notices and reports go, by a name of your choice."""
    gather_seconds: _Amount = 30
    """How long a notice waits for others that can share its message."""
    gather_mapped_minutes: _Amount = 30
    """The longest that a mapped task's notices wait for its other instances to end."""
    min_samples: Annotated[int, msgspec.Meta(ge=10)] = 20
    """The fewest attempts on which advice is given."""
    warm_workers: WarmWorkers = WarmWorkers()

    def __post_init__(self) -> None:
        self.load_zone()

    def load_zone(self) -> tzinfo:
        if self.timezone == "UTC":
            return UTC
        from zoneinfo import ZoneInfo

        try:
            return ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"timezone: there is no {self.timezone!r}") from None
