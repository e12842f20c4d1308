"""Holds back the changes of pods that the exporter's watch sees.

Most of them come from the pod's agent too, and need no second merge if those come first.
"""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod, refer_to_pod
from podlight.kube.watch import Changed
from podlight.ledger.writer import Ledger
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.facts.pod import PodState

DELAY_SECONDS = 1
_LONGEST_LAG = 8
_REPORTED = 20_000
_BACKLOG = 40_000
_UNOWNED = 100_000
_UNOWNED_SECONDS = 30
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Changed[Pod]).decode

_Rank = tuple[int, bool]
"""A change's revision, and whether it is the pod's deletion."""


class _WaitingChange(NamedTuple):
    """A change that waits to see whether the pod's agent reports it."""

    at: float
    install: str
    attempt: AttemptId | None
    uid: str
    rank: _Rank
    packed: bytes
    """The change. Thousands wait, and as objects they would keep the garbage collector busy."""


class UnownedChanges:
    """Keeps each pod's latest change for a while, if another replica owns its install.

    Should that replica die before it has stored the change, the next owner has it here.
    """

    def __init__(self, ledger: Ledger, request_owner: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._request_owner = request_owner
        self._owned = ledger.owned
        self._leased_at = time.time()
        """Since when the lease has been valid. Without one, no replica may have stored anything."""
        self._changes: OrderedDict[str, _WaitingChange] = OrderedDict()
        self._lock = threading.Lock()

    def hold(self, change: _WaitingChange) -> bool:
        """Keep *change* and return True, unless its install is this replica's."""
        with self._lock:
            if self._owned.has(change.install):
                return False
            self._changes[change.uid] = change
            self._changes.move_to_end(change.uid)
            if len(self._changes) > _UNOWNED:
                self._changes.popitem(last=False)
        self._request_owner(change.install)
        return True

    def release(self) -> list[_WaitingChange]:
        """Return the changes of the installs that this replica has acquired, and drop old ones."""
        now, changes, acquired = time.time(), self._changes, []
        if not self._ledger.has_lease():
            self._leased_at = now
        with self._lock:
            if (owned := self._ledger.owned) is not self._owned:
                self._owned = owned
                acquired = [
                    changes.pop(u) for u, c in list(changes.items()) if owned.has(c.install)
                ]
            cutoff = now - _UNOWNED_SECONDS
            while changes and max(next(iter(changes.values())).at, self._leased_at) < cutoff:
                changes.popitem(last=False)
        return acquired


class PodEventDeduplicator:
    """Drops the changes that agents report too. One thread adds, one takes, and any may mark."""

    def __init__(
        self, report: Callable[[Exception], None], unowned: UnownedChanges | None = None
    ) -> None:
        self._report = report
        self._unowned = unowned
        self._waiting: deque[_WaitingChange] = deque()
        self._reported: OrderedDict[str, _Rank] = OrderedDict()
        """By UID, the latest change that an agent has reported."""
        self._reporting = threading.Lock()

    @property
    def full(self) -> bool:
        return len(self._waiting) > _BACKLOG

    def add(
        self, install: str, attempt: AttemptId | None, revision: int, change: Changed[Pod]
    ) -> None:
        uid, rank = change.item.metadata.uid, (revision, change.deleted)
        waiting = _WaitingChange(time.time(), install, attempt, uid, rank, _pack(change))
        if not (self._unowned and self._unowned.hold(waiting)):
            self._waiting.append(waiting)

    def mark_reported(self, facts: Iterable[Fact]) -> None:
        """Note the changes that an agent reports."""
        with self._reporting:
            for fact in facts:
                if isinstance(state := fact.body, PodState) and state.revision and fact.pod:
                    if state.inherits:
                        continue  # Only this watch knows its attempt.
                    rank = state.revision, state.deleted
                    self._reported[fact.pod.uid] = max(rank, self._reported.get(fact.pod.uid, rank))
            while len(self._reported) > _REPORTED:
                self._reported.popitem(last=False)

    def take(self, most: int, lag: float) -> list[Fact]:
        """Return those that no agent has reported in time. Slow commits delay agents by *lag*."""
        cutoff = time.time() - DELAY_SECONDS - min(lag, _LONGEST_LAG)
        facts: list[Fact] = []
        if self._unowned:
            self._waiting.extendleft(reversed(self._unowned.release()))
        while self._waiting and self._waiting[0].at <= cutoff and len(facts) < most:
            at, install, attempt, uid, rank, packed = self._waiting.popleft()
            if rank > self._reported.get(uid, (-1, False)):
                try:
                    change = _unpack(packed)
                    state = describe_pod(change.item, change.deleted)
                    ref = refer_to_pod(change.item)
                except Exception as error:
                    self._report(error)
                    continue
                facts.append(Fact(install=install, at=at, pod=ref, attempt=attempt, body=state))
        return facts
