"""Tasks whose own pods print a secret."""

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG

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
