"""Keeps this node's pods as the API last described them, and makes facts of their changes."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from podlight.agent.errors import ErrorReporter
from podlight.agent.logs.policy import find_measured_role
from podlight.agent.logs.workers import WorkerFinder
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod, name_containers, refer_to_pod
from podlight.kube.roles import WORKER_ANNOTATION
from podlight.kube.watch import Changed, Listed
from podlight.model.facts import Body, Fact

REMEMBERED_SECONDS = 120
"""A deleted pod's log and cgroup can outlive it."""
_MAX_FACTS = 20_000


class PodObserver(Protocol):
    """It is told which pods are collected, as the usage sampler needs to be."""

    def track(self, uid: str, names: Mapping[str, str]) -> None: ...
    def forget(self, uid: str) -> None: ...


@dataclass(slots=True)
class _CachedPod:
    """This is a pod, and when it was deleted if it was."""

    pod: Pod
    deleted_at: float | None
    seen_at: float
    """When it was first seen, by the wall clock."""


class PodCache:
    """It remembers each pod until a little after its deletion."""

    def __init__(self, settings: Settings, sampler: PodObserver, errors: ErrorReporter) -> None:
        self._errors = errors
        self._settings = settings
        self._sampler = sampler
        self._finder = WorkerFinder(settings)
        self._workers: dict[str, str] = {}
        """By UID, the container of each worker that only the plugin's records show to be one."""
        self._entries: dict[str, _CachedPod] = {}
        self._facts: deque[Fact] = deque(maxlen=_MAX_FACTS)
        """What has yet to be spooled. It piles up only while another agent does that."""
        self.unhealthy_at = 0.0
        """When the watch was last seen not to work."""

    def note_unhealthy(self, now: float) -> None:
        self.unhealthy_at = now

    def has_facts(self) -> bool:
        return bool(self._facts)

    def take_facts(self) -> list[Fact]:
        return [self._facts.popleft() for _ in range(len(self._facts))]

    def find(self, uid: str) -> Pod | None:
        entry = self._entries.get(uid)
        return entry.pod if entry else None

    def apply(self, event: Changed[Pod] | Listed, now: float, wall: float) -> list[Pod]:
        """Apply an event of the watch, and return the pods that changed."""
        if isinstance(event, Changed):
            changes = [event]
        else:
            changes = [
                Changed(entry.pod, deleted=True)
                for uid, entry in self._entries.items()
                if uid not in event.uids and entry.deleted_at is None
            ]
        return [self._apply_change(change, now, wall) for change in changes]

    def find_workers(self, now: float, wall: float) -> list[Pod]:
        """Return the pods that have just turned out to be workers, which are now collected."""
        pods = []
        for uid, container in self._finder.find(now):
            self._workers[uid], entry = container, self._entries[uid]
            change = Changed(entry.pod, entry.deleted_at is not None)
            # A pod is charged from its first fact, and this one has cost money as it started.
            running = not change.deleted and entry.pod.status.phase == "Running"
            pods.append(self._apply_change(change, now, entry.seen_at if running else wall))
        return pods

    def _apply_change(self, change: Changed[Pod], now: float, wall: float) -> Pod:
        pod, uid = change.item, change.item.metadata.uid
        if container := self._workers.get(uid):
            annotations = pod.metadata.annotations | {WORKER_ANNOTATION: container}
            pod = replace(pod, metadata=replace(pod.metadata, annotations=annotations))
        old = self._entries.get(uid)
        seen_at = old.seen_at if old else wall
        self._entries[uid] = _CachedPod(pod, now if change.deleted else None, seen_at)
        if change.deleted or not old or pod != old.pod:
            with self._errors.confine("pod", f"{pod.metadata.namespace}/{pod.metadata.name}"):
                self._finder.apply_pod(pod, now)
                if self.report(uid, describe_pod(pod, change.deleted), wall):
                    self._sampler.track(uid, name_containers(pod))
        return pod

    def report(self, uid: str, body: Body, wall: float) -> bool:
        """Make a fact of *body*, if the pod is collected."""
        if not (pod := self.find(uid)) or not (role := find_measured_role(self._settings, pod)):
            return False
        install = self._settings.name_install(pod.metadata.namespace)
        self._facts.append(
            Fact(install=install, at=wall, pod=refer_to_pod(pod), attempt=role.attempt, body=body)
        )
        return True

    def expire(self, now: float) -> None:
        for uid, entry in list(self._entries.items()):
            if entry.deleted_at is not None and now - entry.deleted_at > REMEMBERED_SECONDS:
                del self._entries[uid]
                self._workers.pop(uid, None)
                self._finder.forget(uid)
                self._sampler.forget(uid)
