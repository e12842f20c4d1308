"""The DAGs whose facts `tests.pages.seeding` gives. Airflow runs only `check_imports`."""

import sys

import airflow

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task
    from airflow.operators.python import PythonOperator
else:
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG, task


def add_tasks(*names):
    return [PythonOperator(task_id=name, python_callable=print) for name in names]


@task
def check_imports():
    assert "podlight_airflow.plugin" in sys.modules
    assert [name for name in sys.modules if "podlight" in name and ".pages" in name] == []


with DAG("orders", schedule=None, default_args={"owner": "ann"}, tags=["sales"]):
    extract, load, audit, publish = add_tasks("extract", "load", "audit", "publish")
    extract >> [load, audit] >> publish

with DAG("reports", schedule=None, default_args={"owner": "bob"}):
    add_tasks("render", "compact")
    check_imports()

with DAG("payroll", schedule=None, default_args={"owner": "payroll_owner"}, tags=["payroll_tag"]):
    add_tasks("payroll_export")
