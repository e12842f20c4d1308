"""Keeps up what the agent knows of its node, even before it has the state folder."""

import socket
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from podlight.agent.errors import ErrorReporter
from podlight.agent.logs.pods import PodCache
from podlight.agent.logs.registry import LogRegistry
from podlight.agent.usage.sampler import Sampler
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed, Watch
from podlight.model.facts.usage import Usage
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics
from podlight.net.exposition import MemoryCounters

_SCAN_SECONDS = 120
_DEGRADED_SCAN_SECONDS = 0.1


class LocalNode:
    """Other threads only `post` what they learn, which calls *wake*. `update` applies it."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        wake: Callable[[], None],
        to_wall: Callable[[float], float],
    ) -> None:
        name = settings.agent.node or socket.gethostname()
        self._wake = wake
        self._events: deque[Changed[Pod] | Listed | tuple[str, Usage]] = deque()
        self.to_wall = to_wall
        self.counters = MemoryCounters()
        self.errors = ErrorReporter(self.counters)
        self.sampler = Sampler(settings.agent.sampling, lambda *usage: self.post(usage))
        self.pods = PodCache(settings, self.sampler, self.errors)
        copies = folder / "unidentified"
        self.logs = LogRegistry(settings, name, self.pods, copies, self.counters, self.errors)
        self.watch = None
        if settings.kubernetes:
            selectors = {"fieldSelector": f"spec.nodeName={name}"}
            self.watch = Watch(settings.kubernetes, "/api/v1/pods", Pod, selectors, self.post)
        self._scanned_at = self._expired_at = 0.0
        self._skipped_pods = 0

    def post(self, event: Changed[Pod] | Listed | tuple[str, Usage]) -> None:
        self._events.append(event)
        self._wake()

    def update(self, now: float, files_changed: bool) -> None:
        if files_changed:
            self.logs.apply_file_changes(now)
        while self._events:
            event = self._events.popleft()
            if isinstance(event, Changed | Listed):
                self._apply_pods(self.pods.apply(event, now, self.to_wall(now)), now)
            else:
                with self.errors.confine("pod", event[0]):
                    self.pods.report(*event, self.to_wall(now))
        self._apply_pods(self.pods.find_workers(now, self.to_wall(now)), now)
        if self.watch and not self.watch.healthy:
            self.pods.note_unhealthy(now)
        if self.watch and (skipped := self.watch.skipped - self._skipped_pods):
            self._skipped_pods += skipped
            self.counters.add(metrics.ERRORS, ("pod",), skipped)
        if now - self._expired_at > 10:
            self._expired_at = now
            self.pods.expire(now)
        if now >= self.next_scan_at():
            self._scanned_at = now
            self.logs.scan(now, changed=False)

    def _apply_pods(self, pods: list[Pod], now: float) -> None:
        for pod in pods:
            with self.errors.confine("pod", f"{pod.metadata.namespace}/{pod.metadata.name}"):
                self.logs.apply_pod(pod, now)

    def next_scan_at(self) -> float:
        degraded = self.logs.discovery.degraded
        return self._scanned_at + (_DEGRADED_SCAN_SECONDS if degraded else _SCAN_SECONDS)

    def samples(self) -> Iterator[Sample]:
        yield from self.counters.samples()
        yield from self.logs.samples()
        yield from self.sampler.samples()
        yield metrics.PROBLEMS, ("kubernetes",), bool(self.watch and not self.watch.healthy)
