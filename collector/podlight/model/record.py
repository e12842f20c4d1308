"""All that the facts so far say of an attempt, and of a pod.

These are working values and may change freely. `ledger.stored` has the form in which they are kept.
"""

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from podlight.model.attempt import AttemptId
from podlight.model.code_samples import CodeSamples
from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.launch import Relayed
from podlight.model.facts.pod import Exit, NodeState, PodRef, PodState, PodWarning, StatusReason
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, MemoryGrew, Started
from podlight.model.facts.usage import Usage
from podlight.model.states import FINAL_STATES

if TYPE_CHECKING:
    from podlight.model.archive import ArchivedTotals

encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode
"""Equal values give equal bytes, so these can break a tie between two facts."""


class Process(msgspec.Struct, frozen=True, gc=False):
    """One process that ran an attempt. A deferred or rescheduled attempt has several."""

    started_at: float
    pod_uid: str = ""
    started: Started | None = None
    ended: Ended | None = None
    samples: CodeSamples | None = None


class LogSegment(msgspec.Struct, frozen=True, gc=False):
    """What an agent reported of an attempt's lines in one container."""

    pod_uid: str
    shipped: Shipped


class TaskInstanceRow(NamedTuple):
    """An attempt's row in Airflow's database, and when it was read."""

    seen_at: float
    scheduled: Scheduled

    @property
    def identity(self) -> tuple[str, float]:
        """Readings of one row have the same identity. A run that is made again has another."""
        return self.scheduled.ti_id, self.scheduled.run_started_at or 0

    def combine(self, other: "TaskInstanceRow") -> "TaskInstanceRow":
        """Return the first reading of the attempt's end or, while it has none, the latest.

        A state that someone sets after the end does not change how the attempt ended.
        """
        one, two = self.scheduled, other.scheduled
        # Airflow overwrites these when it resumes or clears an attempt.
        lasting = {
            "scheduled_at": min(filter(None, (one.scheduled_at, two.scheduled_at)), default=None),
            "queued_at": min(filter(None, (one.queued_at, two.queued_at)), default=None),
            "heartbeat_lost": one.heartbeat_lost or two.heartbeat_lost,
            "intervention": min(filter(None, (one.intervention, two.intervention)), default=""),
        }
        rows = (TaskInstanceRow(at, replace(row, **lasting)) for at, row in (self, other))
        return max(rows, key=TaskInstanceRow._rank)

    def _rank(self) -> tuple[int, float, bytes]:
        at, row = self
        if row.state not in FINAL_STATES:
            return 0, at, encode_sorted(row)
        return 2 if row.ended_at else 1, -at, encode_sorted(row)


class AttemptRecord(msgspec.Struct, frozen=True, gc=False):
    """The facts about an attempt, merged."""

    install: str
    attempt: AttemptId
    first_at: float
    last_at: float
    pods: dict[str, float] = {}
    """For each pod's UID, when a fact last tied it to the attempt."""
    processes: tuple[Process, ...] = ()
    """Oldest first."""
    segments: tuple[LogSegment, ...] = ()
    rows: tuple[TaskInstanceRow, ...] = ()
    abandoned_at: float = 0
    connection_peaks: dict[int, float] = {}
    """The highest counts of its connections that a database gave, and when it last gave each."""
    execution: int = 0
    """Above 0 if the ledger already had an attempt of this id, in a run that was deleted."""
    superseded_at: float | None = None
    """When a later run with the same id began, which shows that this one was deleted."""
    archived: "ArchivedTotals | None" = None
    """The totals of its earlier pods and processes, which have moved to the archive."""
    truncated: bool = False
    """It passed a limit, and some of its processes or log segments were dropped."""

    @property
    def row(self) -> TaskInstanceRow | None:
        return reduce(TaskInstanceRow.combine, self.rows) if self.rows else None

    @property
    def scheduled(self) -> Scheduled | None:
        """What Airflow's database says of the attempt. None without the scheduler's view."""
        return reduce(TaskInstanceRow.combine, self.rows).scheduled if self.rows else None


class Wait(msgspec.Struct, frozen=True, gc=False):
    """What held a pod up. Kubernetes erases that from the status of a pod that it deletes."""

    revision: int
    container: str
    """Empty while the pod has no node."""
    reason: StatusReason


class LaunchClaim(NamedTuple):
    """An attempt's claim to the pods that carry a launch id. Of two, the earlier holds."""

    at: float
    install: str
    attempt: AttemptId
    namespace: str


class Attachment(NamedTuple):
    """When an attempt's operator first and last began to follow a pod."""

    first_at: float
    last_at: float
    attempt: AttemptId


class PodRecord(msgspec.Struct, frozen=True, gc=False):
    """The facts about a pod, merged."""

    install: str
    ref: PodRef
    first_at: float
    state: PodState | None = None
    """The newest."""
    attempts: tuple[tuple[float, AttemptId], ...] = ()
    """Those that its annotations named, each since when. A shared worker has none."""
    wait: Wait | None = None
    interrupted_at: float | None = None
    """When its deletion was asked for, if its main container had not ended by then."""
    over_at: float | None = None
    """When it was first seen in a final phase, or deleted."""
    missing_at: float | None = None
    exits: tuple[Exit, ...] = ()
    """The latest ends of a shared worker's main container, which restarts."""
    usage: Usage | None = None
    usage_at: float = 0
    oom_kills_seen: dict[int, float] = {}
    """When the cgroup's count of OOM kills was first seen at each of its latest values."""
    warning: PodWarning | None = None
    warning_at: float = 0
    node: NodeState | None = None
    node_at: float = 0
    node_labels: dict[str, str] = {}
    launch_id: str = ""
    launcher: LaunchClaim | None = None
    """Who confirmed `launch_id`. If that is another install, the pod's record has moved there."""
    attachments: tuple[Attachment, ...] = ()
    relayed: tuple[tuple[AttemptId, Relayed], ...] = ()
    """The containers that an operator has copied to their end."""
    memory_growth: tuple[MemoryGrew, ...] = ()
    """On a shared worker, the latest size of each task process that has grown."""
    curves: tuple[UsageCurves, ...] = ()
    """Oldest first. An agent that restarts begins another."""

    @property
    def dedicated(self) -> bool:
        """It runs one attempt at a time, so its usage and its failure are that attempt's."""
        return bool(self.attempts)

    @property
    def foreign(self) -> bool:
        """It was measured in case its owner is a task's pod, and so far that is not so."""
        return bool(self.state and self.state.inherits and not self.attempts)

    @property
    def owners(self) -> tuple[tuple[float, AttemptId], ...]:
        """The attempts that it served, each since when. Only another try can attach to it."""
        if not (self.attachments and self.attempts):
            return self.attempts
        named = [attempt for _, attempt in self.attempts]
        tries = (
            (first_at, attempt)
            for first_at, _, attempt in self.attachments
            if attempt not in named and replace(attempt, try_number=named[0].try_number) == named[0]
        )
        return (*self.attempts, *tries)

    @property
    def created_at(self) -> float:
        """When it was created or, if Kubernetes has not said, first heard of."""
        return (self.state and self.state.created_at) or self.first_at

    @property
    def lost(self) -> bool:
        """Its node is gone for good, or Kubernetes has given up waiting for it."""
        if not self.node or self.node.health == "ready":
            return False
        given_up = (self.interrupted_at, self.over_at, self.missing_at)
        return self.node.health == "deleted" or any(time is not None for time in given_up)

    @property
    def finished_at(self) -> float | None:
        """When its main container was done, though a sidecar may run on."""
        main = self.state.main if self.state else None
        if main and main.exit and main.exit.at and self.over_at is None and not main.restarts:
            return main.exit.at
        return self.ended_at

    @property
    def ended_at(self) -> float | None:
        """When it stopped holding its share of a node. None while it may still run."""
        if self.over_at is None and self.missing_at is None and not self.node:
            return None
        containers = self.state.containers if self.state else ()
        if self.over_at is not None:
            exited_at = 0.0
            for container in containers:
                if container.exit:
                    exited_at = max(exited_at, container.exit.at or 0)
                elif container.started_at:
                    break
            else:
                return exited_at or self.over_at
        if self.lost:
            return self.node_at
        if self.over_at is None and self.missing_at is not None:
            return self.usage_at or self.missing_at
        return self.over_at

    @property
    def measured(self) -> bool:
        """It has ended and, if it ran, its agent has given its last figures."""
        ran = self.state is not None and any(one.started_at for one in self.state.containers)
        return self.over_at is not None and (not ran or bool(self.usage and self.usage.final))
