"""The DAGs whose facts `tests.pages.seeding` gives. Airflow only lists them, and runs no task."""

import airflow

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.operators.bash import BashOperator
else:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG


def add_tasks(*names):
    return [BashOperator(task_id=name, bash_command="true") for name in names]


with DAG("orders", schedule=None, default_args={"owner": "ann"}, tags=["sales"]):
    extract, load, audit, publish = add_tasks("extract", "load", "audit", "publish")
    extract >> [load, audit] >> publish

with DAG("reports", schedule=None, default_args={"owner": "bob"}):
    add_tasks("render", "compact")

with DAG("payroll", schedule=None, default_args={"owner": "payroll_owner"}, tags=["payroll_tag"]):
    add_tasks("payroll_export")
