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
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.facts.pod import PodState

DELAY_SECONDS = 1
_LONGEST_LAG = 2
_REPORTED = 20_000
_BACKLOG = 15_000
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


class PodEventDeduplicator:
    """Drops the changes that agents report too. One thread adds, one takes, and any may mark."""

    def __init__(self, report: Callable[[Exception], None]) -> None:
        self._report = report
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
        self._waiting.append(
            _WaitingChange(time.time(), install, attempt, uid, rank, _pack(change))
        )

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
