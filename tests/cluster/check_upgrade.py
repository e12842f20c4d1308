"""An upgrade from the last release and its rollback, by the steps in the docs, while tasks run.

`make test-upgrade` runs this; CI has no time to. The tests run in order, each from the last's end.
"""

import itertools
import os
import sqlite3
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from podlight.model.attempt import AttemptId
from tests.cluster.harness.layout import NODE_IP, VERSION
from tests.cluster.kube import PATIENCE, run, wait_until_equal
from tests.cluster.pods import (
    RUN_ID,
    count_to,
    count_until_stopped,
    deleting_finished,
    stop_counting,
    task_pod,
)
from tests.cluster.release import API_TOKEN, Release
from tests.cluster.rollout import add_records
from tests.servers.splunk import Splunk
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]

EXEC = "kubectl exec -i -n upgraded deploy/podlight-exporter --"


class Workload:
    """Tasks in the install `busy`, and the lines that each has printed, by DAG and task."""

    def __init__(self, kube, loki, splunk):
        self._kube, self._loki, self._splunk = kube, loki, splunk
        self._long = {}
        self.printed = {}
        kube.create_namespace("busy")

    def _start(self, dag_id, task_id, script):
        script = add_records(script, AttemptId(dag_id, task_id, RUN_ID, -1, 1))
        return self._kube.create(task_pod("busy", dag_id, task_id, script))

    def start_long_task(self, task_id):
        self._long[task_id] = self._start("long", task_id, count_until_stopped())
        wait_for(lambda: self._loki.lines(dag_id="long", task_id=task_id), "a line", PATIENCE)

    def stop_long_task(self, task_id):
        pod = self._long.pop(task_id)
        self.printed["long", task_id] = count_to(stop_counting(self._kube, pod))[1]
        self._kube.delete_pod(pod)

    @contextmanager
    def running(self, dag_id):
        """Keep five brief tasks going, and delete each pod as it ends."""
        done = threading.Event()

        def start_tasks():
            for number in itertools.takewhile(lambda n: n < 5 or not done.is_set(), range(999)):
                wait_for(lambda: len(self._kube.pods("busy", selector)) < 5, "room", PATIENCE)
                script, self.printed[dag_id, f"t{number}"] = count_to(50, pause=0.02)
                self._start(dag_id, f"t{number}", script)

        selector = f"dag_id={dag_id}"
        with deleting_finished(self._kube, "busy", dag_id), ThreadPoolExecutor() as background:
            job = background.submit(start_tasks)
            try:
                yield
            finally:
                done.set()
            job.result()
            wait_for(lambda: not self._kube.pods("busy", selector), "the pods to go", PATIENCE)

    def check_lines(self):
        """Each finished task's lines are stored once and in order. Splunk would keep a repeat."""

        def compare(store):
            found = defaultdict(list)
            for entry in store.find(install="busy", component="task"):
                found[entry.fields["dag_id"], entry.fields["task_id"]].append(entry.line)
            return {key: found[key] for key in self.printed}, self.printed

        for store in (self._loki, self._splunk):
            wait_until_equal(partial(compare, store))

    def check_attempts(self, release, keys):
        """Each of these is in the ledger once and whole, and its log is closed once."""

        def compare():
            found = {key: [] for key in keys}
            for one in release.ask(install="busy", limit=1000):
                if (key := tuple(one["attempt"][:2])) in found:
                    lines = self._splunk.lines(dag_id=key[0], task_id=key[1], component="exporter")
                    closed = ["".join(lines).count(text) for text in ("Succeeded", "Log complete")]
                    found[key].append((one["state"], one["log"]["lines"], closed))
            return found, {key: [("success", len(self.printed[key]), [1, 1])] for key in keys}

        wait_until_equal(compare)


@pytest.fixture(scope="module")
def splunk(kube):
    with Splunk(host=NODE_IP) as server:
        yield server


@pytest.fixture(scope="module")
def workload(kube, loki, splunk):
    return Workload(kube, loki, splunk)


@pytest.fixture(scope="module")
def release(kube, loki, splunk):
    release = Release(kube, "upgraded")
    release.create_secret("api", token=API_TOKEN)
    release.create_secret("hec", token=splunk.token)
    values = {
        "loki": {"url": loki.url},
        "splunk": {"url": splunk.url, "token_secret": "hec"},
        "config": {"exporter": {"token_secret": "api", "scrape_seconds": 2}},
    }
    release.install(chart=Path(os.environ["RELEASED"], "daemonset"), values=values)
    return release


@pytest.fixture(scope="module")
def backups(tmp_path_factory):
    return tmp_path_factory.mktemp("backups")


def count_attempts(release):
    """The sum of the exporter's counters of attempts."""
    headers = {"Authorization": f"Bearer {API_TOKEN}"}
    text = urllib3.request("GET", f"{release.url('exporter')}/metrics", headers=headers).data
    return sum(
        sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
        if sample.name == "podlight_task_attempts_total" and sample.labels["install"] == "busy"
    )


def list_images(release):
    return {release.pod(part)["spec"]["containers"][0]["image"] for part in ("agent", "exporter")}


def test_an_upgrade_loses_and_repeats_no_line_and_no_attempt(release, workload, backups):
    for task_id in ("until_upgraded", "until_rolled_back"):
        workload.start_long_task(task_id)
    with workload.running("before"):
        pass
    wait_for(lambda: count_attempts(release) == len(workload.printed), "the count", PATIENCE)
    with workload.running("upgrade"):
        run("sh", "-c", f"{EXEC} podlight exporter --backup > {backups}/old")
        release.upgrade()
    workload.stop_long_task("until_upgraded")

    assert list_images(release) == {f"podlight:{VERSION}"}
    workload.check_lines()
    workload.check_attempts(release, workload.printed)
    wait_until_equal(lambda: ({"all": count_attempts(release)}, {"all": len(workload.printed)}))


def test_a_rollback_loses_and_repeats_no_line(release, workload, backups):
    with workload.running("rollback"):
        run(*EXEC.split(), "ln", "/var/lib/podlight/ledger.db", "/var/lib/podlight/newer.db")
        run("sh", "-c", f"{EXEC} podlight exporter --restore < {backups}/old")
        release.roll_back()
    with workload.running("after"):
        pass
    workload.stop_long_task("until_rolled_back")

    assert f"podlight:{VERSION}" not in list_images(release)
    workload.check_lines()


def test_then_each_attempt_is_in_the_restored_ledger_or_the_newer_one(release, workload):
    later = [key for key in workload.printed if key[0] == "after"]
    workload.check_attempts(release, [*later, ("long", "until_rolled_back")])
    restored = {
        tuple(one["attempt"][:2]): one["state"] for one in release.ask(install="busy", limit=1000)
    }
    with closing(sqlite3.connect(release.ledger_folder / "newer.db")) as newer:
        succeeded = (
            "SELECT dag_id, task_id FROM attempts WHERE install = 'busy' AND state = 'success'"
        )
        kept = set(newer.execute(succeeded))

    # One that ends just as the exporters change over may be whole only in the newer ledger.
    assert set(restored.values()) <= {"success", "unknown"}
    assert {key for key in restored if restored[key] == "success"} | kept == workload.printed.keys()
    assert {key for key in workload.printed if key[0] == "before"} <= restored.keys()


def test_a_second_upgrade_keeps_what_the_restored_ledger_has(release):
    before = {tuple(one["attempt"]) for one in release.ask(install="busy", limit=1000)}
    release.upgrade()

    assert {tuple(one["attempt"]) for one in release.ask(install="busy", limit=1000)} == before
