"""Tasks that hang, and tasks that run out of memory, each in a function of its own."""

import socket
import subprocess
import sys
import threading
import time
from datetime import timedelta

from airflow.sdk import DAG, task
from kubernetes.client import models as k8s


def pod_with(**container):
    spec = k8s.V1PodSpec(containers=[k8s.V1Container(name="base", **container)])
    return {"pod_override": k8s.V1Pod(spec=spec)}


def add_task(function, task_id="", **options):
    @task(task_id=task_id or function.__name__, **options)
    def outer():
        function()

    outer()


def on_socket():
    with socket.create_server(("127.0.0.1", 5432)) as server:
        socket.create_connection(server.getsockname()).recv(1)


def on_lock():
    with (lock := threading.Lock()):
        lock.acquire()


def on_sleep():
    time.sleep(3600)


def on_child():
    subprocess.run(["sleep", "3600"])


with DAG("hangs"):
    impatient = pod_with(env=[k8s.V1EnvVar(name="PODLIGHT_PLUGIN__SILENT_SECONDS", value="3")])
    for hang in (on_socket, on_lock, on_sleep, on_child):
        add_task(hang, executor_config=impatient)
    add_task(on_sleep, "timed_out", execution_timeout=timedelta(seconds=3))


def slowly():
    rows = []
    while True:
        rows.append(b"x" * (8 << 20))
        time.sleep(0.05)


def at_once():
    return len(b"x" * (2 << 30))


def in_numpy():
    import numpy

    return numpy.ones(1 << 28).sum()


def in_child():
    subprocess.run([sys.executable, "-c", "b'x' * (2 << 30)"], check=True)


def in_thread():
    thread = threading.Thread(target=slowly)
    thread.start()
    thread.join()


with DAG("grows"):
    size = {"memory": "768Mi"}
    limited = pod_with(resources=k8s.V1ResourceRequirements(limits=size))
    # The cluster has cgroup v1, where the kernel kills one process. Here that is process 1, so all
    # the others die with it, as on v2. Only a Guaranteed pod leaves room to raise its score.
    together = pod_with(
        command=["sh", "-c", '"$@" & echo 1000 > /proc/self/oom_score_adj; wait $!', "sh"],
        resources=k8s.V1ResourceRequirements(limits=size | {"cpu": "500m"}),
    )
    for grow in (slowly, at_once, in_numpy, in_child, in_thread):
        add_task(grow, executor_config=limited)
        add_task(grow, f"{grow.__name__}_container", executor_config=together)
