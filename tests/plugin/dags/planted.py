"""A run with planted delays, and the DAGs that it is tied to. They run on Airflow 2 and 3."""

import time
from datetime import UTC, datetime, timedelta

import airflow

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task, task_group
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskSensor
else:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG, Asset, task, task_group

TABLE = Asset("planted://table")
DATE = datetime(2026, 1, 1, tzinfo=UTC)


@task
def pause(seconds=0):
    time.sleep(seconds)


@task(retries=1, retry_delay=timedelta(seconds=3))
def retried(ti=None):
    if ti.try_number == 1:
        raise ValueError("the first try fails")


@task.branch
def choose():
    return "chosen"


@task.short_circuit
def stop_here():
    return False


@task
def list_nothing():
    return []


@task
def broken():
    raise KeyError("planted")


@task_group
def each(seconds):
    pause.override(task_id="wait")(seconds)


with DAG("planted", schedule=None):
    branches = [EmptyOperator(task_id="chosen"), pause.override(task_id="not_chosen")()]
    join = EmptyOperator(task_id="join", trigger_rule="none_failed_min_one_success")
    trigger = TriggerDagRunOperator(
        task_id="trigger", trigger_dag_id="planted_triggered", logical_date=DATE
    )
    sense = ExternalTaskSensor(
        task_id="sense",
        external_dag_id="planted_triggered",
        external_task_id="produce",
        execution_date_fn=lambda _: DATE,
        poke_interval=0.5,
    )
    EmptyOperator(task_id="start") >> choose() >> branches >> join
    join >> retried() >> each.expand(seconds=[0, 3]) >> trigger >> sense
    sense >> stop_here() >> pause.override(task_id="never")()

with DAG("planted_triggered", schedule=None):
    pause.override(task_id="produce", outlets=[TABLE])(4)
    pause.override(task_id="unmapped").expand(seconds=list_nothing())

with DAG("planted_consumer", schedule=[TABLE], start_date=DATE):
    broken() >> pause.override(task_id="blocked")()
