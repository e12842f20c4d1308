"""What the exporter says of real pods."""

import pytest

from tests.cluster.kube import PATIENCE
from tests.cluster.pods import deleting_finished, task_pod
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster

HOG = {"python": True, "limits": {"memory": "64Mi"}}


def wait_for_causes(podlight, dag_id, count):
    def causes():
        attempts = podlight.attempts("plain", dag_id)
        found = {task: one["cause"]["kind"] for task, one in attempts.items() if one["cause"]}
        return found if len(found) == count else None

    return wait_for(causes, f"the causes of {dag_id}")


def test_a_one_second_pod_reports_its_cpu_and_memory_within_a_tenth(kube, podlight):
    # With Python's own 8 MiB that is 300. It says what it burnt, as finding pages may take longer.
    script = (
        "import os, time\n"
        "len(b'x' * (292 << 20))\n"
        "while time.process_time() < 0.5: pass\n"
        "print(time.process_time(), file=open('/dev/termination-log', 'w'), flush=True)\n"
        "os._exit(0)"
    )
    # The first pod to read Python's files may be charged for their pages.
    kube.wait_for_phase(
        kube.create(task_pod("plain", "warm", "up", "pass", python=True)), "Succeeded"
    )
    pod = kube.create(task_pod("plain", "second", "only", script, python=True))
    (status,) = kube.wait_for_phase(pod, "Succeeded")["status"]["containerStatuses"]
    kube.delete_pod(pod)

    def measured():
        attempt = podlight.attempts("plain", "second").get("only")
        return attempt["used"] if attempt and attempt["measured"] else None

    used = wait_for(measured, "the pod's last figures")
    burnt = float(status["state"]["terminated"]["message"])
    assert used["cpu_seconds"] == pytest.approx(burnt, rel=0.1)
    assert used["peak_memory_bytes"] == pytest.approx(300 << 20, rel=0.1)


def test_attempts_that_came_and_went_during_an_exporter_outage_have_their_causes(
    kube, podlight, victoria
):
    podlight.scale_exporter(0)
    try:
        with deleting_finished(kube, "plain", "outage"):
            kube.create(task_pod("plain", "outage", "oom", "b'x' * (200 << 20)", **HOG))
            kube.create(task_pod("plain", "outage", "exit", "exit 3"))
            drained = kube.create(task_pod("plain", "outage", "drained", "sleep 600"))
            deleted = kube.create(task_pod("plain", "outage", "deleted", "sleep 600"))
            kube.evict_pod(kube.wait_for_phase(drained, "Running"))
            kube.delete_pod(kube.wait_for_phase(deleted, "Running"))
            wait_for(lambda: not kube.pods("plain", "dag_id=outage"), "the pods to go", PATIENCE)
    finally:
        podlight.scale_exporter(1)

    assert wait_for_causes(podlight, "outage", 4) == {
        "oom": "oom_killed",
        "exit": "exit_code",
        "drained": "evicted",
        "deleted": "pod_deleted",
    }
    wait_for(lambda: victoria.query('dag_id:=outage task_id:=oom "Killed: out of memory"'))


def test_pods_that_cannot_start_say_what_they_lack(kube, podlight):
    secret = task_pod("plain", "lacking", "secret", "true")
    secret["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "absent"}}]
    volumes = [{"name": "keys", "secret": {"secretName": "absent"}}]
    mount = task_pod("plain", "lacking", "mount", "true", volumes=volumes)
    mount["spec"]["containers"][0]["volumeMounts"] = [{"name": "keys", "mountPath": "/keys"}]
    program = task_pod("plain", "lacking", "program", "true")
    program["spec"]["containers"][0]["command"] = ["absent"]
    pods = [kube.create(pod) for pod in (secret, mount, program)]

    causes = wait_for_causes(podlight, "lacking", 3)
    for pod in pods:
        kube.delete_pod(pod)
    assert causes == {
        "secret": "missing_secret",
        "mount": "missing_secret",
        "program": "start_error",
    }
