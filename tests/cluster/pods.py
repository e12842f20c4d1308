"""Small pods that Kubernetes cannot tell from the executor's, for where Airflow adds nothing."""

import re
from contextlib import contextmanager
from pathlib import Path

from podlight.config.base import Endpoint
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Watch
from tests.cluster.harness.layout import API
from tests.cluster.harness.node import CA, CERT, KEY
from tests.cluster.kube import manifest, run

RUN_ID = "manual__2027-01-02T12:01:00+00:00"
"""A label cannot hold this, so only a pod's annotation has it exactly."""
PYTHON_IMAGE = "airflow:test"
_CONTAINERS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"


def plain_pod(namespace, name, script, *, python=False, limits=None, **spec):
    container = {
        "name": "base",
        "image": PYTHON_IMAGE if python else "shell:test",
        "command": ["python", "-Suc", script] if python else ["sh", "-c", script],
        "resources": {"limits": limits, "requests": dict.fromkeys(limits or (), "0")},
    }
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    } | spec
    return manifest("Pod", name, namespace, spec=spec)


def task_pod(namespace, dag_id, task_id, script, airflow="3.4.1", **options):
    """The pod of the first try of a task, in the run `RUN_ID`."""
    pod = plain_pod(namespace, re.sub(r"[^a-z0-9]", "-", f"{dag_id}-{task_id}"), script, **options)
    ids = {"dag_id": dag_id, "task_id": task_id, "run_id": RUN_ID, "try_number": "1"}
    pod["metadata"]["annotations"] = ids
    pod["metadata"]["labels"] = ids | {
        "run_id": "manual__2027-01-02T1201000000-fd5ea6727",
        "kubernetes_executor": "True",
        "airflow-worker": "1",
        "airflow_version": airflow,
    }
    return pod


def count_to(last, prefix="line", pause=0):
    """A script that prints numbered lines, and those lines."""
    wait = f"sleep {pause}; " if pause else ""
    script = f'for n in $(seq {last}); do echo "{prefix} $n"; {wait}done'
    return script, [f"{prefix} {number}" for number in range(1, last + 1)]


def count_until_stopped(prefix="line"):
    """A script that prints numbered lines until `stop_counting`."""
    return f"""
        until [ -e /tmp/stop ]; do n=$((n + 1)); echo "{prefix} $n"; sleep 0.05; done
        echo $n > /dev/termination-log
    """


def find_container_id(pod):
    return pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]


def write_stop_file(kube, pod):
    # Not by `kubectl exec`, which fails if the container ends before the command does.
    container = find_container_id(kube.wait_for_phase(pod, "Running"))
    Path(_CONTAINERS, container, "rootfs/tmp/stop").touch()


def kill_all_processes(pod):
    container = find_container_id(pod)
    run("ctr", "--namespace=k8s.io", "tasks", "kill", "--all", "--signal=KILL", container)


def shell_container(name, script):
    return {"name": name, "image": "shell:test", "command": ["sh", "-c", script]}


def stop_counting(kube, pod):
    """The last number that the pod printed."""
    write_stop_file(kube, pod)
    (ended,) = kube.wait_for_phase(pod, "Succeeded")["status"]["containerStatuses"]
    return int(ended["state"]["terminated"]["message"])


@contextmanager
def watching(namespace, selector, report):
    """Call *report* with each new state of the pods that *selector* matches."""

    def on_event(event):
        if isinstance(event, Changed) and not event.deleted:
            report(event.item)

    api = Endpoint(url=API, ca_file=CA, cert_file=CERT, key_file=KEY)
    path = f"/api/v1/namespaces/{namespace}/pods"
    watch = Watch(api, path, Pod, {"labelSelector": selector}, on_event)
    watch.start()
    try:
        yield
    finally:
        watch.stop()


def deleting_finished(kube, namespace, dag_id):
    """Delete each of a DAG's pods, with no grace, the moment that its container has ended."""

    def delete(pod):
        statuses = pod.status.container_statuses
        if statuses and statuses[0].state.terminated:
            names = {"namespace": namespace, "name": pod.metadata.name}
            kube.delete_pod({"metadata": names}, grace=0)

    return watching(namespace, f"dag_id={dag_id}", delete)
