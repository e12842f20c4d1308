"""An Airflow DAG whose tasks hang or die in the ways that STACK_CASES names."""

import os
import sys
from datetime import timedelta

import airflow
import stack_cases

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task
    from airflow.operators.bash import BashOperator
    from airflow.sensors.python import PythonSensor
else:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.sdk import DAG, task


@task
def cases():
    stack_cases.run(*os.environ["STACK_CASES"].split())


@task.external_python(python=sys.executable, expect_airflow=False)
def other_python():
    import time

    time.sleep(600)


with DAG("stacks", schedule=None, is_paused_upon_creation=True):
    cases()
    cases.override(task_id="timed", execution_timeout=timedelta(seconds=1))()
    other_python()
    BashOperator(task_id="bash", bash_command="sleep 600; true")
    PythonSensor(task_id="sensor", python_callable=lambda: False, poke_interval=600)
