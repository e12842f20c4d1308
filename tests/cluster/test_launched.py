"""Pods with Spark's labels and owners, and a worker with Knative's. `spark` has the real Spark."""

import pytest

from tests.cluster.kube import PATIENCE
from tests.cluster.pods import plain_pod, shell_container, task_pod
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster

TWO_TASKS = """
import time
from podlight.model.attempt import AttemptId
from podlight.model.facts.task import Ended, Started
from podlight_airflow.console import AttemptConsole

now = time.time()
short, long = (AttemptConsole(AttemptId("warm", t, "r", -1, 1), False) for t in ("short", "long"))
short.write_fact(Started(started_at=now))
long.write_fact(Started(started_at=now + 0.001))
short.write_line(b"in short")
long.write_line(b"in long")
short.write_fact(Ended(started_at=now, ended_at=time.time(), state="success"))
time.sleep(600)
"""


def wait_for_attempt(podlight, dag_id, task_id, is_ready):
    def find():
        attempt = podlight.attempts("search", dag_id).get(task_id)
        return attempt if attempt and is_ready(attempt) else None

    return wait_for(find, f"the attempt of {task_id}", PATIENCE)


def test_executors_join_the_attempt_of_the_pod_that_owns_them(kube, podlight):
    driver = kube.create(task_pod("search", "client_mode", "only", "sleep 600"))
    owner = {"apiVersion": "v1", "kind": "Pod", "controller": True}
    owner |= {name: driver["metadata"][name] for name in ("name", "uid")}
    for number, script in enumerate(("b'x' * (200 << 20)", "pass")):
        pod = plain_pod("search", f"exec-{number}", script, python=True, limits={"memory": "64Mi"})
        pod["metadata"] |= {"labels": {"spark-role": "executor"}, "ownerReferences": [owner]}
        kube.create(pod)

    def has_ended(attempt):
        return any(
            (one["pods"], one["running"]) == (2, 0) and one["cpu_seconds"] and one["failures"]
            for one in attempt["roles"]
        )

    (executors,) = wait_for_attempt(podlight, "client_mode", "only", has_ended)["roles"]
    kube.delete_pod(driver)
    failures = [(one["pods"], one["cause"]["kind"]) for one in executors["failures"]]
    assert (executors["role"], failures) == ("executor", [(1, "oom_killed")])


def test_a_knative_workers_tasks_are_told_apart_and_its_scale_down_is_a_cause(kube, podlight, loki):
    pod = plain_pod("search", "warm-00001-deployment", TWO_TASKS, python=True)
    pod["metadata"]["labels"] = {"serving.knative.dev/service": "warm", "app": "warm-00001"}
    pod["spec"]["containers"][0] |= {
        "name": "user-container",
        "command": ["python", "-uc", TWO_TASKS],
    }
    pod["spec"]["containers"].append(shell_container("queue-proxy", "sleep 600"))
    kube.create(pod)
    wait_for_attempt(podlight, "warm", "short", lambda one: one["state"] == "success")
    kube.delete_pod(pod)

    killed = wait_for_attempt(podlight, "warm", "long", lambda one: one["state"] == "failed")
    assert killed["cause"]["text"] == "its worker was deleted, as in a scale-down or rollout"
    for task_id in ("short", "long"):
        lines = wait_for(lambda task_id=task_id: loki.lines(dag_id="warm", task_id=task_id))
        assert [line for line in lines if line.startswith("in ")] == [f"in {task_id}"]
