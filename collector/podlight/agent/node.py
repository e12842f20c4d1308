"""What the agent knows of its node. It keeps that up even before it has the state folder."""

import socket
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from podlight.agent.counters import Counters
from podlight.agent.logs.pods import PodCache
from podlight.agent.logs.registry import LogRegistry
from podlight.agent.pipeline import FINISHED_SECONDS
from podlight.agent.usage.sampler import Sampler
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed, Watch
from podlight.model.facts.usage import Usage
from podlight.model.metrics import Sample
from podlight.model.metrics import agent as metrics

_SCAN_SECONDS = 120
_DEGRADED_SCAN_SECONDS = 0.1


class LocalNode:
    """Other threads only queue what they learn, and call *wake*. `update` applies it."""

    def __init__(
        self, settings: Settings, folder: Path, counters: Counters, wake: Callable[[], None]
    ) -> None:
        name = settings.agent.node or socket.gethostname()
        self._wake = wake
        self._inbox: deque[Changed[Pod] | Listed | tuple[str, Usage]] = deque()
        self.sampler = Sampler(settings.agent.sampling, lambda *usage: self._post(usage))
        self.pods = PodCache(settings, self.sampler)
        self.roster = LogRegistry(settings, name, self.pods, folder / "unidentified", counters)
        self.watch = None
        if settings.kubernetes:
            selectors = {"fieldSelector": f"spec.nodeName={name}"}
            self.watch = Watch(settings.kubernetes, "/api/v1/pods", Pod, selectors, self._post)
        self._scanned_at = self._expired_at = 0.0

    def update(self, now: float, files_changed: bool) -> None:
        if files_changed:
            self.roster.notice_files(now)
        while self._inbox:
            event = self._inbox.popleft()
            if isinstance(event, Changed | Listed):
                for pod in self.pods.apply(event, now):
                    self.roster.notice_pod(pod, now)
            else:
                self.pods.report(*event, now)
        if self.watch and not self.watch.healthy:
            self.pods.unhealthy_at = now
        if now - self._expired_at > 10:
            self._expired_at = now
            self.pods.expire(now)
        if now >= self.next_scan_at():
            self._scanned_at = now
            self.roster.scan(now, wake=False)

    def next_scan_at(self) -> float:
        degraded = self.roster.discovery.degraded
        return self._scanned_at + (_DEGRADED_SCAN_SECONDS if degraded else _SCAN_SECONDS)

    def stand_by(self, now: float) -> None:
        """Let go of what the working agent has long dealt with."""
        for log in self.roster:
            if log.tailer.gone and now - log.changed_at > FINISHED_SECONDS / 2:
                self.roster.forget(log)

    def samples(self) -> Iterator[Sample]:
        yield from self.roster.samples()
        yield from self.sampler.samples()
        yield metrics.PROBLEMS, ("kubernetes",), bool(self.watch and not self.watch.healthy)

    def _post(self, event: Changed[Pod] | Listed | tuple[str, Usage]) -> None:
        self._inbox.append(event)
        self._wake()
