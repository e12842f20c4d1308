"""Watches Kubernetes for what no agent sees: unscheduled pods, events and lost nodes."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from podlight.config.settings import Settings
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.sources.pod_events import PodEventDeduplicator, UnownedChanges
from podlight.kube.cluster_objects import KubeEvent, KubeNode
from podlight.kube.owners import OwnerIndex
from podlight.kube.pod import Pod
from podlight.kube.pod_facts import MESSAGE_LENGTH, refer_to_pod
from podlight.kube.roles import find_role, matches_any
from podlight.kube.watch import Changed, Listed, Watch
from podlight.model.facts import Fact, PodBody
from podlight.model.facts.pod import NodeLabels, NodeState, PodMissing, PodRef, PodState, PodWarning
from podlight.model.metrics import Sample
from podlight.model.metrics.exporter import NODES, SKIPPED_OBJECTS, WATCH_UP
from podlight.model.record import PodRecord

_WARNINGS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox")
_NO_DAEMON_SETS = (("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet"))
_READY = NodeState("ready")
MISSING_SECONDS = 20
"""An agent may report a new pod before this watch does."""
_DELETED_NODE_SECONDS = 3600
_EARLY_WARNINGS = 5000
_BATCH = 5000
_PODS_CHECKED_PER_SECOND = 5000
_LONGEST_PAUSE = 3


class _Node(NamedTuple):
    """What the node watch last showed of a node."""

    uid: str
    state: NodeState
    labels: NodeLabels
    hosts_agent: bool
    seen_at: float


class KubernetesSource:
    """Turns changes into facts, which `flush` submits. *on_pod* is shown the whole pod watch.

    A replica gives *unowned*, which holds back the changes of other replicas' installs.
    """

    def __init__(
        self,
        settings: Settings,
        stats: SelfMetrics,
        submit: Callable[[Sequence[Fact]], None],
        open_pods: Callable[[], Sequence[PodRecord]],
        on_pod: Callable[[Changed[Pod] | Listed], None],
        unowned: UnownedChanges | None = None,
    ) -> None:
        self._settings = settings
        self._submit = submit
        self._open_pods = open_pods
        self._on_pod = on_pod
        self._deduplicator = PodEventDeduplicator(partial(stats.report, "kubernetes"), unowned)
        self._lag = 0.0
        """How long the last facts waited for their commit."""
        self._facts: deque[Fact] = deque()
        self._pods: dict[str, tuple[str, PodRef]] = {}
        self._present: set[str] = set()
        """The UIDs of all the installs' pods, since agents may collect more than Airflow's."""
        self._owners = OwnerIndex()
        self._listed_at = 0.0
        self._check_at = 0.0
        self._revision = 0
        self._nodes: dict[str, _Node] = {}
        self._early_warnings: dict[str, PodWarning] = {}
        self._absent_since: dict[str, float] = {}
        self._pairing = threading.Lock()
        self._stopped = threading.Event()
        api = settings.kubernetes
        warnings = {"fieldSelector": "involvedObject.kind=Pod,type=Warning"}
        self._watches: dict[str, Watch[Any]] = {
            "nodes": Watch(api, "/api/v1/nodes", KubeNode, {}, self._handle_node),
            "pods": Watch(api, "/api/v1/pods", Pod, {}, self._handle_pod),
            "events": Watch(api, "/api/v1/events", KubeEvent, warnings, self._handle_event),
        }

    def start(self) -> None:
        for watch in self._watches.values():
            watch.start()

    def stop(self) -> None:
        self._stopped.set()
        for watch in self._watches.values():
            watch.stop()

    def samples(self) -> Iterator[Sample]:
        for name, watch in self._watches.items():
            yield WATCH_UP, (name,), int(watch.healthy)
            yield SKIPPED_OBJECTS, (name,), watch.skipped
        if self._watches["nodes"].healthy:
            yield NODES, (), sum(node.hosts_agent for node in list(self._nodes.values()))

    def flush(self) -> None:
        """Submit the facts so far. They stay if that fails."""
        self._facts.extend(self._deduplicator.take(_BATCH - len(self._facts), self._lag))
        waiting = len(self._facts)
        while count := min(waiting, _BATCH):
            began = time.monotonic()
            self._submit(self._add_nodes([self._facts[at] for at in range(count)]))
            self._lag = time.monotonic() - began
            for _ in range(count):
                self._facts.popleft()
            waiting -= count

    def mark_reported(self, facts: Sequence[Fact]) -> list[Fact]:
        """Note the changes that an agent reports. Returns its facts, with their nodes' labels."""
        self._deduplicator.mark_reported(facts)
        return self._add_nodes(facts)

    def _add_nodes(self, facts: Sequence[Fact]) -> list[Fact]:
        labels = {
            fact.pod.uid: Fact(install=fact.install, at=fact.at, pod=fact.pod, body=node.labels)
            for fact in facts
            if isinstance(fact.body, PodState) and fact.pod
            if (node := self._nodes.get(fact.pod.node)) and node.labels.labels
        }
        return [*facts, *labels.values()]

    def reconcile(self) -> None:
        """Bring the ledger's open pods into line with what the watches show."""
        self.flush()
        if time.monotonic() < self._check_at:
            return
        now, absent = time.time(), {}
        pods = self._open_pods() if self._watches["pods"].healthy else ()
        pause = min(len(pods) // _PODS_CHECKED_PER_SECOND, _LONGEST_PAUSE)
        self._check_at = time.monotonic() + pause
        for pod in pods:
            uid, node = pod.ref.uid, self._nodes.get(pod.ref.node)
            if uid not in self._present and self._should_have_seen(pod):
                absent[uid] = self._absent_since.get(uid, now)
                if now - absent[uid] >= MISSING_SECONDS:
                    self._add(pod.install, pod.ref, PodMissing())
            elif node and node.state != (pod.node or _READY):
                self._add(pod.install, pod.ref, node.state)
            elif node and node.labels.labels and not pod.node_labels:
                self._add(pod.install, pod.ref, node.labels)
        self._absent_since = absent
        for name, node in list(self._nodes.items()):
            if node.state.health == "deleted" and node.seen_at < now - _DELETED_NODE_SECONDS:
                self._nodes.pop(name, None)

    def _should_have_seen(self, pod: PodRecord) -> bool:
        """A watch whose connection has died looks healthy for minutes, while agents carry on."""
        revision = pod.state.revision if pod.state else 0
        return pod.first_at <= self._listed_at or revision <= self._revision

    def _add(self, install: str, pod: PodRef, body: PodBody) -> None:
        self._facts.append(Fact(install=install, at=time.time(), pod=pod, body=body))

    def _handle_pod(self, change: Changed[Pod] | Listed) -> None:
        self._on_pod(change)
        if isinstance(change, Listed):
            self._pods = {uid: one for uid, one in self._pods.items() if uid in change.uids}
            self._present &= change.uids
            self._owners.keep_only(change.uids)
            self._listed_at = time.time()
            return
        for resolved in self._owners.resolve(change):
            self._add_change(resolved)

    def _add_change(self, change: Changed[Pod]) -> None:
        pod, metadata = change.item, change.item.metadata
        install, role = self._settings.find_install(metadata.namespace), find_role(metadata)
        if install:
            (self._present.discard if change.deleted else self._present.add)(metadata.uid)
        self._revision = max(self._revision, metadata.revision)
        if not (install and role) or matches_any(self._settings.agent.exclude, metadata):
            return
        # While the ledger is down, the API holds the changes.
        while self._deduplicator.full and not self._stopped.wait(0.1):
            pass
        ref = refer_to_pod(pod)
        self._deduplicator.add(install, role.attempt, metadata.revision, change)
        with self._pairing:
            if change.deleted:
                self._pods.pop(ref.uid, None)
            else:
                self._pods[ref.uid] = install, ref
            if warning := self._early_warnings.pop(ref.uid, None):
                self._add(install, ref, warning)

    def _handle_event(self, change: Changed[KubeEvent] | Listed) -> None:
        if isinstance(change, Listed) or change.deleted or change.item.reason not in _WARNINGS:
            return
        uid = change.item.involved_object.uid
        warning = PodWarning(change.item.reason, change.item.message[:MESSAGE_LENGTH])
        with self._pairing:
            if known := self._pods.get(uid):
                self._add(*known, warning)
                return
            self._early_warnings[uid] = warning
            if len(self._early_warnings) > _EARLY_WARNINGS:
                del self._early_warnings[next(iter(self._early_warnings))]

    def _handle_node(self, change: Changed[KubeNode] | Listed) -> None:
        if isinstance(change, Listed):
            gone = [name for name, one in list(self._nodes.items()) if one.uid not in change.uids]
        else:
            metadata = change.item.metadata
            self._nodes[metadata.name] = self._describe_node(change.item)
            gone = [metadata.name] if change.deleted else []
        for name in gone:
            if (node := self._nodes.get(name)) and node.state.health != "deleted":
                self._nodes[name] = _Node(
                    node.uid, NodeState("deleted"), node.labels, False, time.time()
                )

    def _describe_node(self, node: KubeNode) -> _Node:
        labels = node.metadata.labels
        kept = {
            name: labels[name] for name in self._settings.exporter.node_labels if name in labels
        }
        virtual = any(labels.get(name) == value for name, value in _NO_DAEMON_SETS)
        return _Node(
            node.metadata.uid,
            NodeState("unreachable") if node.ready == "Unknown" else _READY,
            NodeLabels(kept),
            node.ready == "True" and labels.get("kubernetes.io/os") == "linux" and not virtual,
            time.time(),
        )
