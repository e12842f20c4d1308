"""What the exporter says of real pods."""

import pytest

from podlight.model.attempt import AttemptId
from tests.cluster.kube import PATIENCE
from tests.cluster.pods import RUN_ID, deleting_finished, shell_container, task_pod
from tests.cluster.rollout import add_records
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


def wait_until_measured(podlight, dag_id):
    def measured():
        return next(
            (one for one in podlight.attempts("plain", dag_id).values() if one["measured"]), None
        )

    return wait_for(measured, f"the last figures of {dag_id}")


def test_behind_a_mesh_proxy_the_tasks_own_oom_kill_and_limit_are_found(kube, podlight):
    pod = task_pod("plain", "mesh", "only", "b'x' * (200 << 20)", **HOG)
    proxy = shell_container("linkerd-proxy", "true") | {"resources": {"limits": {"memory": "20Mi"}}}
    pod["spec"]["containers"] = [proxy, pod["spec"]["containers"][0] | {"name": "job"}]
    kube.create(pod)

    attempt = wait_until_measured(podlight, "mesh")
    assert (attempt["cause"]["kind"], attempt["limits"]["memory_bytes"]) == ("oom_killed", 64 << 20)


def test_a_sidecars_oom_kill_does_not_mark_a_task_that_succeeded(kube, podlight):
    # Only a child is killed, so that the kernel's count can be read on cgroup v1 too.
    script = "import os, time\nif not os.fork(): b'x' * (200 << 20)\nos.wait(); time.sleep(5)"
    pod = task_pod("plain", "sidecar", "only", script, **HOG)
    sidecar = pod["spec"]["containers"][0] | {"name": "cache"}
    task = add_records("sleep 5", AttemptId("sidecar", "only", RUN_ID, -1, 1))
    pod["spec"]["containers"] = [shell_container("base", task), sidecar]
    kube.create(pod)

    attempt = wait_until_measured(podlight, "sidecar")
    assert (attempt["state"], attempt["cause"]) == ("success", None)
    assert attempt["used"]["peak_kernel_bytes"] >= 64 << 20


def test_a_pod_with_absurd_annotations_stops_neither_the_agent_nor_the_exporter(kube, podlight):
    for name, odd in (
        ("long", {"try_number": "1" * 25}),
        ("deep", {"podlight/attempt": "[" * 9999}),
    ):
        pod = task_pod("plain", "absurd", name, "echo odd")
        pod["metadata"]["annotations"] |= odd
        kube.wait_for_phase(kube.create(pod), "Succeeded")
    kube.create(task_pod("plain", "sane", "only", "exit 3"))

    assert wait_until_measured(podlight, "sane")["cause"]["kind"] == "exit_code"
    for part in ("agent", "exporter"):
        assert podlight.pod(part)["status"]["containerStatuses"][0]["restartCount"] == 0
