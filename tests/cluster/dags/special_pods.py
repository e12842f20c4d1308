"""Tasks with unusual pods: they die, never start, or have the plugin switched off."""

import itertools
import time
from pathlib import Path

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


with DAG("deaths", default_args={"priority_weight": 2}):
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


with DAG("waits", default_args={"priority_weight": 3}):
    huge = k8s.V1ResourceRequirements(requests={"cpu": "1000"})
    # Nothing listens on this port of the node's own loopback.
    absent = "127.0.0.1:5000/absent:1"

    task(task_id="unschedulable", executor_config=pod_with(resources=huge))(print_without_end)()
    task(task_id="unpullable", executor_config=pod_with(image=absent))(print_without_end)()


with DAG("stock"):

    @task(executor_config=pod_with(env=[k8s.V1EnvVar(name="PODLIGHT_ENABLED", value="false")]))
    def switched_off():
        for number in range(1, 11):
            print(f"line {number}")

    switched_off()
