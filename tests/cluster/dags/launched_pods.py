"""Tasks that have several pods, or a pod in the namespace `jobs`, which is another install."""

from datetime import timedelta

from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG, get_current_context, task
from kubernetes.client import models as k8s

PATIENT = {"startup_check_interval_seconds": 1, "startup_timeout_seconds": 300}
SMALL = {
    "image": "airflow:test",
    "container_resources": k8s.V1ResourceRequirements(limits={"memory": "64Mi"}),
    **PATIENT,
}
HOG = "b'x' * (200 << 20)"
# The operator holds each line back until the next one comes.
WAIT = "import os, time\nwhile not os.path.exists('/tmp/stop'): print('waiting'); time.sleep(1)\n"

with DAG("launched"):
    KubernetesPodOperator(
        task_id="elsewhere", namespace="jobs", cmds=["python", "-Sc", HOG], **SMALL
    )
    KubernetesPodOperator(
        task_id="exits",
        image="shell:test",
        cmds=["sh", "-c", 'echo "cannot log in with $CANARY"; exit 3'],
        env_vars={"CANARY": "{{ var.value.canary_password }}"},
        **PATIENT,
    )
    KubernetesJobOperator(
        task_id="job",
        image="shell:test",
        cmds=["sh", "-c", 'echo "printed by $(hostname)"; sleep 2; exit 1'],
        backoff_limit=1,
        ttl_seconds_after_finished=5,
        wait_until_job_complete=True,
        job_poll_interval=1,
        **PATIENT,
    )
    in_jobs = k8s.V1Pod(metadata=k8s.V1ObjectMeta(namespace="jobs"))

    @task(executor_config={"pod_override": in_jobs})
    def executor_elsewhere():
        print("line 1")

    @task.sensor(mode="reschedule", poke_interval=1)
    def sensor():
        return get_current_context()["task_reschedule_count"] >= 2

    executor_elsewhere()
    sensor()

with DAG("reattached"):
    KubernetesPodOperator(
        task_id="only",
        cmds=["python", "-Suc", WAIT + HOG],
        retries=1,
        retry_delay=timedelta(0),
        **SMALL,
    )

with DAG("rerun"):

    @task
    def only(dag_run):
        print(f"execution {dag_run.conf['name']}")
        assert dag_run.conf["name"] != "first", "the old traceback"

    only()
