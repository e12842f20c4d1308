"""The facts of an attempt, as the plugin, an agent and Kubernetes give them."""

import copy
import json
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import msgspec

from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.facts.launch import Attached, Launched, Relayed
from podlight.model.facts.pod import PodRef
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, MemoryGrew, Started
from podlight.model.facts.usage import Usage
from podlight.model.merge import find_subject_pod, merge_attempt, merge_pod
from podlight.model.summary import summarize

MIB = 1 << 20
NOON = datetime(2027, 1, 2, 12, tzinfo=UTC).timestamp()
SAMPLES = Path(__file__).parents[1] / "kube" / "samples"
_KNOWN_AT_START = ("ti_id", "run_started_at", "traceparent", "start_date")
_revisions = count(1)


def make_attempt(task="load", run="r1", try_number=1, map_index=-1, dag="etl"):
    return AttemptId(dag, task, run, map_index, try_number)


def format_time(at):
    return datetime.fromtimestamp(int(at), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class PodFacts:
    """One pod and the attempt in it. Each step adds facts; times are seconds after *start*."""

    def __init__(
        self, attempt=None, role="executor", install="airflow", start=NOON, name=None, **annotations
    ):
        self.attempt = attempt or make_attempt()
        self.role, self.install, self.start = role, install, start
        self.facts = []
        self.name = name or f"{role}-{next(_revisions)}"
        labels = {
            "executor": {"kubernetes_executor": "True", "airflow_version": "3.4.1"},
            "operator": {"kubernetes_pod_operator": "True"},
            "worker": {"tier": "airflow", "component": "worker"},
        }[role]
        size = {"requests": {"cpu": "500m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}}
        self.pod = {
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "namespace": install,
                "uid": f"uid-{self.name}",
                "labels": labels,
                "annotations": {} if role == "worker" else self.attempt.fields() | annotations,
            },
            "spec": {"containers": [{"name": "base", "resources": size}]},
            "status": {"phase": "Pending", "conditions": []},
        }
        self._started_at = None

    @property
    def ref(self):
        node = self.pod["spec"].get("nodeName", "")
        return PodRef(self.install, self.name, self.pod["metadata"]["uid"], node)

    def say(self, at, body, of_attempt=True):
        attempt = self.attempt if of_attempt else None
        self.facts.append(
            Fact(install=self.install, at=self.start + at, pod=self.ref, attempt=attempt, body=body)
        )
        return self

    def observe(self, at, deleted=False, **status):
        self.pod["status"].update(status)
        self.pod["metadata"]["resourceVersion"] = str(next(_revisions))
        state = describe_pod(msgspec.convert(self.pod, Pod), deleted)
        return self.say(at, state, self.role != "worker")

    def sample(self, name):
        """Add the last state of a pod that really ran, from `tests/kube/samples`."""
        labels = self.pod["metadata"]["labels"]
        self.pod = json.loads((SAMPLES / f"{name}.json").read_text())
        self.pod["metadata"]["labels"] = labels
        return self.observe(300, deleted=name.startswith("deleted"))

    def _time(self, at):
        return format_time(self.start + at)

    def condition(self, at, kind, status="True", **rest):
        others = [one for one in self.pod["status"]["conditions"] if one["type"] != kind]
        new = {"type": kind, "status": status, "lastTransitionTime": self._time(at), **rest}
        return self.observe(at, conditions=[*others, new])

    def container(self, at, last=None, **state):
        status = {"name": "base", "state": state, "lastState": last or {}}
        return self.observe(at, containerStatuses=[status])

    def created(self, at=0):
        self.pod["metadata"]["creationTimestamp"] = self._time(at)
        return self.observe(at)

    def placed(self, at=2, node="node-1"):
        self.pod["spec"]["nodeName"] = node
        return self.condition(at, "PodScheduled")

    def running(self, at=5):
        self._running_at = self._time(at)
        self.pod["status"].update(phase="Running", podIP="10.244.0.5")
        return self.container(at, running={"startedAt": self._running_at})

    def up(self, at=0):
        return self.created(at).placed(at + 2).running(at + 5)

    def exited(self, at=21, code=0, reason=None):
        end = {
            "exitCode": code,
            "reason": reason or ("Error" if code else "Completed"),
            "startedAt": self._running_at,
            "finishedAt": self._time(at),
        }
        self.container(at + 0.5, terminated=end)
        return self.observe(at + 1.5, phase="Failed" if code else "Succeeded")

    def restarted(self, at, code, reason="Error"):
        end = {"exitCode": code, "reason": reason, "finishedAt": self._time(at)}
        return self.container(
            at + 1, {"terminated": end}, running={"startedAt": self._time(at + 1)}
        )

    def deleting(self, at):
        self.pod["metadata"].update(
            deletionTimestamp=self._time(at + 30), deletionGracePeriodSeconds=30
        )
        return self.observe(at)

    def deleted(self, at):
        self.pod["metadata"].update(deletionTimestamp=self._time(at), deletionGracePeriodSeconds=0)
        return self.observe(at, deleted=True)

    def started(self, at=7, executing=8, **fields):
        self._started_at = self.start + at
        early = {name: fields[name] for name in _KNOWN_AT_START if name in fields}
        self.say(at, Started(started_at=self._started_at, plugin_version="0.1.0", **early))
        if executing is None:
            return self
        full = Started(
            started_at=self._started_at,
            executing_at=self.start + executing,
            plugin_version="0.1.0",
            **fields,
        )
        return self.say(executing, full)

    def ended(self, at=20, state="success", **fields):
        fields = {"cpu_seconds": 3.0, "peak_rss_bytes": 200 * MIB, **fields}
        body = Ended(started_at=self._started_at, ended_at=self.start + at, state=state, **fields)
        return self.say(at, body)

    def used(self, at=22, **fields):
        fields = {"final": True, "cpu_seconds": 5.0, "peak_kernel_bytes": 400 * MIB, **fields}
        return self.say(at, Usage(**fields), self.role != "worker")

    def shipped(self, at=22, container="base", **fields):
        fields = {"lines": 10, "size_bytes": 900, "read": True, "delivered": True, **fields}
        return self.say(at, Shipped(container=container, restart=0, since=self.start, **fields))

    def whole(self, state="success", **ended):
        """A task that ran to its end in its own pod, with every source heard."""
        return self.up().started().ended(state=state, **ended).exited().used().shipped().deleted(23)

    def out_of_memory(self):
        self.up().started().exited(20, 137, "OOMKilled")
        return self.used(peak_kernel_bytes=512 * MIB, oom_kills=1).shipped().deleted(23)

    def launches(self, at, launch_id, namespace):
        return self.say(
            at, Launched(launch_id=launch_id, namespace=namespace, launched_at=self.start + at)
        )

    def attaches(self, at, pod):
        uid, attached_at = pod.ref.uid, self.start + at
        return self.say(at, Attached(namespace=pod.install, pod_uid=uid, attached_at=attached_at))

    def relays(self, at, pod, *last_lines):
        return self.say(at, Relayed(pod_uid=pod.ref.uid, container="base", last_lines=last_lines))

    def grew(self, at, mib):
        times = {"started_at": self._started_at, "sampled_at": self.start + at}
        return self.say(at, MemoryGrew(**times, rss_bytes=mib * MIB))

    def without_pod(self, at, body):
        fact = Fact(install=self.install, at=self.start + at, attempt=self.attempt, body=body)
        self.facts.append(fact)
        return self

    def row(self, at, state, **fields):
        """Add a reading of the attempt's row in Airflow's database."""
        times = {k: self.start + v for k, v in fields.items() if k.endswith(("_at", "_after"))}
        return self.without_pod(at, Scheduled(state=state, **fields | times))

    def snapshot(self):
        return copy.deepcopy(self.pod)


def merge_all(facts):
    """The records of attempts by id and of pods by UID."""
    attempts, pods = {}, {}
    for fact in facts:
        if ref := find_subject_pod(fact):
            pods[ref.uid] = merge_pod(pods.get(ref.uid), ref, fact)
        if fact.attempt:
            attempts[fact.attempt] = merge_attempt(attempts.get(fact.attempt), fact.attempt, fact)
    return attempts, pods


def summarize_pods(*sources):
    """The summary of the first pod's attempt."""
    attempts, pods = merge_all(fact for source in sources for fact in source.facts)
    record = attempts[sources[0].attempt]
    return summarize(record, {uid: pods[uid] for uid in record.pods})


def encode_facts(facts):
    return msgspec.json.Encoder().encode_lines(facts)
