"""The facts of a Spark job that a task launches, with the labels that Spark gives its pods."""

import msgspec

from podlight.model.attempt import ATTEMPT_ANNOTATION, LAUNCH_ANNOTATION
from tests.support.facts import MIB, PodFacts

GIB = 1024 * MIB


def make_launched(task, role, install="airflow", label="spark-role"):
    """A pod of 1 core and 8 GiB that carries the launch id `job-1`."""
    pod = PodFacts(task.attempt, "operator", install, task.start)
    attempt = msgspec.json.encode(task.attempt).decode()
    pod.pod["metadata"]["labels"] = {label: role}
    pod.pod["metadata"]["annotations"] = {ATTEMPT_ANNOTATION: attempt, LAUNCH_ANNOTATION: "job-1"}
    size = {"requests": {"cpu": "1", "memory": "8Gi"}, "limits": {"memory": "8Gi"}}
    pod.pod["spec"]["containers"][0]["resources"] = size
    return pod


def run_spark(task, executors, killed=0, state="failed", install="airflow"):
    """Return the task, its driver and its executors, of which the first *killed* run out of memory.

    The driver deletes the other executors as it ends.
    """
    task.up().started().launches(9, "job-1", install)
    driver = make_launched(task, "driver", install).up(10).exited(700, int(state == "failed"))
    pods = [task, driver.used(701, cpu_seconds=30.0, peak_anon_bytes=GIB).shipped(701)]
    for number in range(executors):
        pod = make_launched(task, "executor", install).up(at := 20 + number)
        if number < killed:
            pod.exited(at + 102, 137, "OOMKilled")
        else:
            pod.deleting(at + 101).exited(at + 102, 143)
        pod.used(at + 103, cpu_seconds=50.0, peak_anon_bytes=2 * GIB).shipped(at + 103)
        pods.append(pod.deleted(at + 104))
    error = (
        {"error_type": "AirflowException", "error": "Cannot execute"} if state == "failed" else {}
    )
    task.ended(705, state, **error).exited(706).used(707).shipped(707)
    return pods
