"""A Kubernetes operator for each way in which its pod's lines may reach Airflow's log."""

import os

from airflow import DAG
from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

CASES = {
    "relayed": {"base_container_name": "job"},
    "unrelayed": {"get_logs": False},
    "deferred": {"deferrable": True, "poll_interval": 0.5},
    "failed": {"namespace": "jobs", "arguments": ["--key=not-a-known-secret"]},
    "reattached": {},
    "interrupted": {},
    "job": {"wait_until_job_complete": True, "job_poll_interval": 0.1},
}

with DAG("operators", schedule=None):
    for task_id, options in CASES.items():
        operator = KubernetesJobOperator if task_id == "job" else KubernetesPodOperator
        operator(
            task_id=task_id,
            name=task_id,
            image="job",
            env_vars={"SAY": "{{ var.value.canary_password }}"},
            config_file=f"{os.environ['CASES_FOLDER']}/kubeconfig",
            in_cluster=False,
            kubernetes_conn_id=None,
            **{"namespace": "airflow", **options},
        )
