"""A Spark job in the namespace `jobs`, one of whose executors runs out of memory, and a Job."""

import os

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
from airflow.sdk import DAG

QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
CONF = {
    "spark.kubernetes.namespace": "jobs",
    "spark.kubernetes.container.image": "spark:test",
    "spark.kubernetes.authenticate.driver.serviceAccountName": "spark",
    "spark.kubernetes.driver.master": os.environ["KUBERNETES_API"],  # Its certificate has no name.
    "spark.executor.instances": 2,
    "spark.task.maxFailures": 1,
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "600s",
    "spark.ui.enabled": "false",
}
for role in ("driver", "executor"):
    CONF |= {
        f"spark.{role}.memory": "512m",
        f"spark.{role}.memoryOverhead": "512m",
        f"spark.{role}.extraJavaOptions": QUICK_START,
        f"spark.kubernetes.{role}.request.cores": "100m",
        f"spark.kubernetes.{role}.volumes.hostPath.job.mount.path": "/job",
        f"spark.kubernetes.{role}.volumes.hostPath.job.options.path": "/var/lib/airflow/dags",
    }

with DAG("spark"):
    SparkSubmitOperator(
        task_id="submit",
        conn_id="spark",
        application="local:///job/job.py",
        name="hungry",
        conf=CONF,
    )
    KubernetesJobOperator(
        task_id="job",
        image="shell:test",
        cmds=["sh", "-c", "sleep 2; exit 1"],
        backoff_limit=1,
        ttl_seconds_after_finished=5,
        wait_until_job_complete=True,
        job_poll_interval=1,
        startup_check_interval_seconds=1,
        startup_timeout_seconds=300,
    )
