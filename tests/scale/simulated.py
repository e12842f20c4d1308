"""Simulated attempts: the logs and the pod statuses that real ones would leave, and no process."""

import time

import psutil

from podlight.model.attempt import AttemptId
from podlight.model.facts.task import Ended, Started
from tests.servers.kube_api import make_task_pod
from tests.support.node import PodLog, framed, stamp


def name_attempt(number, tasks):
    return AttemptId(
        f"dag_{number % tasks // 10}", f"task_{number % tasks}", f"run_{number}", -1, 1
    )


class SharedAttempt:
    """One that prints to a worker's *log*."""

    def __init__(self, attempt, log):
        self.attempt = attempt
        self.log = log
        self.lines = 0
        self.started_at = time.time()
        log.print(framed("fact", attempt, Started(started_at=self.started_at)))

    def print(self, numbers):
        texts = [f"loaded a partition of {self.attempt.task_id} n={number};" for number in numbers]
        self.log.print(*map(self._frame, texts))
        self.lines += len(texts)

    def end(self):
        ended = Ended(started_at=self.started_at, ended_at=time.time(), state="success")
        self.log.print(framed("fact", self.attempt, ended))

    def _frame(self, text):
        return framed("line", self.attempt, text)


class PodAttempt(SharedAttempt):
    """One with an executor's pod of its own, which each of *apis* is told about."""

    def __init__(self, attempt, node, apis, name="node-1"):
        self._apis = apis
        self._pod = make_task_pod(attempt.run_id.replace("_", "-"), attempt, node=name)
        self._began = _now()
        self._pod["metadata"]["creationTimestamp"] = self._began
        self._update("Running", {"running": {"startedAt": self._began}})
        log = PodLog(node.logs_dir, self._pod)
        log.print(framed("hello", attempt, ""))
        super().__init__(attempt, log)

    def end(self):
        super().end()
        exited = {"reason": "Completed", "startedAt": self._began, "finishedAt": _now()}
        self._update("Succeeded", {"terminated": exited})

    def delete(self):
        for api in self._apis:
            api.delete(self._pod)
        self.log.delete()

    def _frame(self, text):
        return text

    def _update(self, phase, state):
        self._pod["status"] = {
            "phase": phase,
            "containerStatuses": [{"name": "base", "state": state}],
        }
        for api in self._apis:
            api.put(self._pod)


def _now():
    return stamp(int(time.time()) * 10**9).decode()


def measure(process):
    """CPU seconds, MiB, open files and threads."""
    found = psutil.Process(process.pid)
    return (
        sum(found.cpu_times()[:2]),
        found.memory_info().rss / 2**20,
        found.num_fds(),
        found.num_threads(),
    )
