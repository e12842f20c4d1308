"""All that the facts so far say of an attempt, and of a pod. This is what the ledger stores."""

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.facts.pod import Exit, NodeState, PodRef, PodState, PodWarning, StatusReason
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, Started
from podlight.model.facts.usage import Usage

MAX_PODS = 100
"""An attempt keeps this many pods and processes: a rescheduled sensor can have thousands."""
MAX_SEGMENTS = 500


class Process(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One process's turn with an attempt."""

    started_at: float
    pod_uid: str = ""
    started: Started | None = None
    ended: Ended | None = None


class LogSegment(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One stretch of an attempt's lines."""

    pod_uid: str
    shipped: Shipped


class AttemptRecord(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored by position: add a field only at the end, with a default."""

    install: str
    attempt: AttemptId
    first_at: float
    last_at: float
    pods: dict[str, float] = {}
    """For each pod's UID, when a fact last tied it to the attempt."""
    processes: tuple[Process, ...] = ()
    """Oldest first."""
    segments: tuple[LogSegment, ...] = ()
    scheduled: Scheduled | None = None
    scheduled_seen_at: float = 0
    abandoned_at: float = 0
    peak_connections: int | None = None
    """As a database counted them, which also works on a shared worker."""


class Wait(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What held a pod up. Kubernetes erases that from the status of a pod that it deletes."""

    revision: int
    container: str
    """Empty while the pod has no node."""
    notice: StatusReason


class PodRecord(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored by position: add a field only at the end, with a default."""

    install: str
    ref: PodRef
    first_at: float
    state: PodState | None = None
    """The newest."""
    attempts: tuple[tuple[float, AttemptId], ...] = ()
    """Those that it was made for or passed to, each since when. A shared worker has none."""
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

    @property
    def dedicated(self) -> bool:
        """It runs one attempt at a time, so what it uses and suffers is that attempt's."""
        return bool(self.attempts)

    @property
    def lost(self) -> bool:
        """Its node is gone for good, or Kubernetes has given up waiting for it."""
        if not self.node or self.node.health == "ready":
            return False
        given_up = (self.interrupted_at, self.over_at, self.missing_at)
        return self.node.health == "deleted" or any(time is not None for time in given_up)

    @property
    def ended_at(self) -> float | None:
        """When it stopped holding its share of a node. None while it may still run."""
        if self.over_at is None and self.missing_at is None and not self.node:
            return None
        containers = self.state.containers if self.state else ()
        if self.over_at is not None and not any(c.started_at and not c.exit for c in containers):
            exits = [c.exit.at for c in containers if c.exit and c.exit.at]
            return max(exits, default=self.over_at)
        if self.lost:
            return self.node_at
        if self.over_at is None and self.missing_at is not None:
            return self.usage_at or self.missing_at
        return self.over_at
