"""Tasks that keep running through a change to a release, and what must be stored of them."""

import itertools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from podlight.model.attempt import AttemptId
from tests.cluster.kube import PATIENCE, wait_until_equal
from tests.cluster.pods import (
    RUN_ID,
    count_to,
    count_until_stopped,
    deleting_finished,
    stop_counting,
    task_pod,
)
from tests.cluster.rollout import add_records
from tests.support.waiting import wait_for


class Workload:
    """Tasks in one install, and the lines that each has printed, by DAG and task."""

    def __init__(self, kube, install, loki, splunk):
        self._kube, self._install, self._loki, self._splunk = kube, install, loki, splunk
        self._long = {}
        self.printed = {}
        kube.create_namespace(self._install)

    def _start(self, dag_id, task_id, script):
        script = add_records(script, AttemptId(dag_id, task_id, RUN_ID, -1, 1))
        return self._kube.create(task_pod(self._install, dag_id, task_id, script))

    def start_long_task(self, task_id):
        self._long[task_id] = self._start("long", task_id, count_until_stopped())
        wait_for(
            lambda: self._loki.lines(install=self._install, task_id=task_id), "a line", PATIENCE
        )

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
                wait_for(
                    lambda: len(self._kube.pods(self._install, selector)) < 5, "room", PATIENCE
                )
                script, self.printed[dag_id, f"t{number}"] = count_to(50, pause=0.02)
                self._start(dag_id, f"t{number}", script)

        selector = f"dag_id={dag_id}"
        with (
            deleting_finished(self._kube, self._install, dag_id),
            ThreadPoolExecutor() as background,
        ):
            job = background.submit(start_tasks)
            try:
                yield
            finally:
                done.set()
            job.result()
            wait_for(
                lambda: not self._kube.pods(self._install, selector), "the pods to go", PATIENCE
            )

    def check_lines(self):
        """Each finished task's lines are stored once and in order. Splunk would keep a repeat."""

        def compare(store):
            found = defaultdict(list)
            for entry in store.find(install=self._install, component="task"):
                found[entry.fields["dag_id"], entry.fields["task_id"]].append(entry.line)
            return {key: found[key] for key in self.printed}, self.printed

        for store in (self._loki, self._splunk):
            wait_until_equal(partial(compare, store))

    def check_attempts(self, release, keys):
        """Each of these is in the ledger once and whole, and its log is closed once."""

        def compare():
            found = {key: [] for key in keys}
            for one in release.ask(install=self._install, limit=1000):
                if (key := tuple(one["attempt"][:2])) in found:
                    ids = {"install": self._install, "dag_id": key[0], "task_id": key[1]}
                    lines = self._splunk.lines(**ids, component="exporter")
                    closed = ["".join(lines).count(text) for text in ("Succeeded", "Log complete")]
                    found[key].append((one["state"], one["log"]["lines"], closed))
            return found, {key: [("success", len(self.printed[key]), [1, 1])] for key in keys}

        wait_until_equal(compare)
