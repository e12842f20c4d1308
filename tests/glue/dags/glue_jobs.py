"""GlueJobOperator in each of its modes. A task's job has the task's name."""

from datetime import timedelta

from airflow.providers.amazon.aws.operators.glue import GlueJobOperator
from airflow.sdk import DAG


class FailsOnce(GlueJobOperator):
    def poll_until_complete(self, external_id, context):
        if context["ti"].try_number == 1:
            raise ConnectionError("the first try loses its run")
        super().poll_until_complete(external_id, context)


def add(name, operator=GlueJobOperator, **options):
    options = {"job_name": name, "job_poll_interval": 0.1, "waiter_delay": 1, **options}
    operator(task_id=name, script_args={"--password": "CANARY"}, **options)


with DAG("glue_jobs", is_paused_upon_creation=False):
    add("waits", job_name="sales / día", do_xcom_push=False)
    add("returns", wait_for_completion=False)
    add("defers", deferrable=True)
    add("reattaches", FailsOnce, retries=1, retry_delay=timedelta(0))
    add("moto", aws_conn_id="moto")
