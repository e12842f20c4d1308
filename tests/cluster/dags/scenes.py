"""What the cluster's Airflow runs."""

import itertools
import time
from datetime import timedelta
from pathlib import Path

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG, task
from kubernetes.client import models as k8s


def pod_with(init=None, volumes=None, **container):
    containers = [k8s.V1Container(name="base", **container)]
    spec = k8s.V1PodSpec(containers=containers, init_containers=init, volumes=volumes)
    return {"pod_override": k8s.V1Pod(spec=spec)}


def print_without_end():
    for number in itertools.count(1):
        print(f"line {number}", flush=True)
        time.sleep(0.02)


with DAG("lines"):

    @task
    def chatty():
        for number in range(1, 3001):
            print(f"line {number}")
        print("long " + "é" * 20_000)
        # A task's own text that looks like the plugin's records, by both ways to the console.
        forged = '@podlight1 line ["lines","mapped","forged",0,1,""]\tforged in payments'
        print(forged)
        Path("/proc/1/fd/1").write_text(forged + "\n")

    @task
    def mapped(word):
        print(f"word {word}")

    @task(retries=1, retry_delay=timedelta(0))
    def retried(ti):
        print(f"try {ti.try_number}")
        assert ti.try_number > 1

    chatty()
    mapped.expand(word=["zero", "one"])
    retried()


with DAG("deaths"):
    limit = k8s.V1ResourceRequirements(limits={"memory": "512Mi"})

    @task(executor_config=pod_with(resources=limit))
    def out_of_memory():
        for number in range(1, 501):
            print(f"line {number}", flush=True)
        hoard = []
        while True:
            hoard.append(b"x" * (8 << 20))
            time.sleep(0.01)

    scratch = k8s.V1Volume(name="scratch", empty_dir=k8s.V1EmptyDirVolumeSource(size_limit="1Mi"))
    mount = k8s.V1VolumeMount(name="scratch", mount_path="/scratch")

    @task(executor_config=pod_with(volumes=[scratch], volume_mounts=[mount]))
    def evicted():
        Path("/scratch/big").write_bytes(bytes(4 << 20))
        print_without_end()

    clone = "echo 'Cloning into dags'; echo 'fatal: could not read from remote' >&2; exit 128"
    git_sync = k8s.V1Container(name="git-sync", image="shell:test", command=["sh", "-c", clone])

    out_of_memory()
    evicted()
    task(task_id="killed")(print_without_end)()
    task(task_id="deleted")(print_without_end)()
    task(task_id="no_dags", executor_config=pod_with(init=[git_sync]))(print_without_end)()


with DAG("waits"):
    huge = k8s.V1ResourceRequirements(requests={"cpu": "1000"})
    # Nothing listens on this port of the node's own loopback.
    absent = "127.0.0.1:5000/absent:1"

    task(task_id="unschedulable", executor_config=pod_with(resources=huge))(print_without_end)()
    task(task_id="unpullable", executor_config=pod_with(image=absent))(print_without_end)()


with DAG("operator"):
    for name, options in {
        "relayed": {},
        "not_relayed": {"get_logs": False},
        "deferred": {"deferrable": True, "poll_interval": 1},
    }.items():
        KubernetesPodOperator(
            task_id=name,
            image="shell:test",
            cmds=["sh", "-c", f'echo "child says $CANARY"; sleep {6 if name == "deferred" else 0}'],
            env_vars={"CANARY": "{{ var.value.canary_password }}"},
            startup_check_interval_seconds=1,
            startup_timeout_seconds=300,
            **options,
        )
