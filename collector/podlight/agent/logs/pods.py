"""Keeps this node's pods as the API last described them, and makes facts of their changes."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from podlight.agent.errors import ErrorReporter
from podlight.agent.logs.policy import find_collected_role
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod, name_containers, refer_to_pod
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


class PodCache:
    """It remembers each pod until a little after its deletion."""

    def __init__(self, settings: Settings, sampler: PodObserver, errors: ErrorReporter) -> None:
        self._errors = errors
        self._settings = settings
        self._sampler = sampler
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
        for change in changes:
            pod, uid = change.item, change.item.metadata.uid
            changed = change.deleted or pod != self.find(uid)
            self._entries[uid] = _CachedPod(pod, now if change.deleted else None)
            with self._errors.confine("pod", f"{pod.metadata.namespace}/{pod.metadata.name}"):
                if changed and self.report(uid, describe_pod(pod, change.deleted), wall):
                    self._sampler.track(uid, name_containers(pod))
        return [change.item for change in changes]

    def report(self, uid: str, body: Body, wall: float) -> bool:
        """Make a fact of *body*, if the pod is collected."""
        if not (pod := self.find(uid)) or not (role := find_collected_role(self._settings, pod)):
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
                self._sampler.forget(uid)
