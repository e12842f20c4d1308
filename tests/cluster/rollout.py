"""Six installs with mixed stores, their tasks, and what each store must hold of them."""

import json
import shutil
import time
from collections import defaultdict
from typing import NamedTuple

from podlight.model.attempt import AttemptId
from podlight.model.facts.task import Ended, Started
from tests.cluster.kube import wait_until_equal
from tests.cluster.pods import RUN_ID, count_to, count_until_stopped, stop_counting, task_pod
from tests.support.node import framed

SHARED = "loki/fake"
"""The release's own store, under Loki's name for no tenant."""


class Install(NamedTuple):
    tenant: str = ""
    index: str = ""
    """With neither, it has no store of its own, and uses the release's Loki."""
    airflow: str = "3.4.1"
    plugin: bool = True

    @property
    def places(self):
        own = {"loki": self.tenant, "splunk": self.index}
        return [f"{kind}/{name}" for kind, name in own.items() if name] or [SHARED]


INSTALLS = {
    "team-1": Install(),
    "team-2": Install(index="main"),
    "team-3": Install(tenant="three", index="three", airflow="2.11.2"),
    "team-4": Install(plugin=False),
    "team-5": Install(index="main", airflow="2.11.2"),
    "team-6": Install(tenant="six", index="six"),
}


class Rollout:
    """Every install uses the same DAG, task and run ids, so only the install tells them apart."""

    def __init__(self, kube, loki, splunk):
        self._kube, self._loki, self._splunk = kube, loki, splunk
        self._printed = {}
        """By place, install and DAG, the lines of each finished task that is collected."""
        self._steady = {}
        splunk.indexes = {one.index for one in INSTALLS.values()}
        for name in INSTALLS:
            kube.create_namespace(name)

    def options(self, name):
        """Return Helm's options that collect this install and those before it."""
        install, own = INSTALLS[name], {"team": f"owner-of-{name}"}
        if install.tenant:
            own["loki"] = {"url": self._loki.url, "tenant": install.tenant}
        if install.index:
            own["splunk"] = {"url": self._splunk.url, "index": install.index, "token_secret": "hec"}
        listed = json.dumps([one for one in INSTALLS if one <= name])
        return f"--set-json=installs.{name}={json.dumps(own)}", f"--set-json=only_installs={listed}"

    def run_tasks(self, dag_id, collected, places=None):
        """Run a brief task in every install. Those *collected* go to *places*, or to their own."""
        pods = []
        for name in INSTALLS:
            script, lines = count_to(20, name)
            pods.append(self._start(name, dag_id, script))
            if name in collected:
                self._expect(name, dag_id, lines, places)
        for pod in pods:
            self._kube.wait_for_phase(pod, "Succeeded")
            self._remove(pod)

    def start_steady_task(self, name):
        """One that prints through every later step."""
        self._steady[name] = self._start(name, "steady", count_until_stopped(name))

    def stop_steady_task(self, name):
        pod = self._steady.pop(name)
        self._expect(name, "steady", count_to(stop_counting(self._kube, pod), name)[1])
        self._remove(pod)

    def check(self, waiting=None):
        """The stores hold each collected line once, in order and in its place, and no other.

        Nothing has been sent yet to the place that is *waiting*.
        """
        began = time.time_ns()
        steady = [(at, name, "steady") for name in self._steady for at in INSTALLS[name].places]

        def compare():
            entries = self._find_entries()
            expected = dict(self._printed)
            for key in steady:
                is_fresh = key in entries and entries[key][-1].time > began
                lines = count_to(len(entries[key]), key[1])[1] if is_fresh else ["a fresh line"]
                expected[key] = lines
            return (
                {key: [one.line for one in own] for key, own in entries.items()},
                {key: lines for key, lines in expected.items() if key[0] != waiting},
            )

        wait_until_equal(compare)
        assert self._loki.duplicates == 0  # Loki drops a repeated line without a word.

    def count_lines(self):
        """Of each finished task that was collected, by install and DAG."""
        return {key[1:]: len(lines) for key, lines in self._printed.items()}

    def _start(self, name, dag_id, script):
        install = INSTALLS[name]
        if install.plugin:
            script = add_records(script, AttemptId(dag_id, "task", RUN_ID, -1, 1))
        return self._kube.create(task_pod(name, dag_id, "task", script, airflow=install.airflow))

    def _remove(self, pod):
        """The kubelet may leave a log for a minute, and a newly listed install's would be sent."""
        self._kube.delete_pod(pod)
        folder = "/var/log/pods/{namespace}_{name}_{uid}".format(**pod["metadata"])
        shutil.rmtree(folder, ignore_errors=True)

    def _expect(self, name, dag_id, lines, places=None):
        for place in places or INSTALLS[name].places:
            self._printed[place, name, dag_id] = lines

    def _find_entries(self):
        entries = defaultdict(list)
        for kind, store, part in ("loki", self._loki, "tenant"), ("splunk", self._splunk, "index"):
            for entry in store.find(component="task"):
                fields = entry.fields
                # Until one is listed, the release collects other tests' namespaces as well.
                if fields["namespace"] in INSTALLS or fields["install"] in INSTALLS:
                    key = f"{kind}/{fields[part]}", fields["install"], fields["dag_id"]
                    entries[key].append(entry)
        return dict(entries)


def add_records(script, attempt):
    """Have a script print the plugin's records around its own lines."""
    now = time.time()
    hello, started, ended = (
        f"echo '{framed(kind, attempt, payload).decode()}'"
        for kind, payload in (
            ("hello", "task"),
            ("fact", Started(started_at=now)),
            ("fact", Ended(started_at=now, ended_at=now, state="success")),
        )
    )
    return "\n".join((hello, started, script, ended))
