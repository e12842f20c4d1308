"""Two runs to catch up, with all that makes attempts hard to count. For Airflow 2 and 3."""

import os
import signal
import time
import urllib.request
from datetime import UTC, datetime, timedelta

import airflow
import psycopg

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import BaseOperator
    from airflow.triggers.temporal import TimeDeltaTrigger
else:
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, BaseOperator, task, task_group


class Deferring(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="resume")

    def resume(self, context, event=None):
        pass


# Airflow 2 may report one kill twice, and would fail the retry if that had begun by then.
@task(retries=1, retry_delay=timedelta(seconds=8 if airflow.__version__ < "3" else 1))
def killed(ti=None):
    if ti.try_number == 1:
        assert not airflow.__version__.startswith("3.0."), "3.0 retries no task that was killed"
        os.kill(os.getpid(), signal.SIGKILL)


@task
def each(number):
    if number == 2:
        raise ValueError("two")


@task
def never():
    pass


@task
def leaky():
    leaked = [psycopg.connect(os.environ["WAREHOUSE_URL"]) for _ in range(8)]
    while f'task_id="leaky"}} {len(leaked)}' not in read_held():
        time.sleep(0.2)


def read_held():
    with urllib.request.urlopen(os.environ["METRICS_URL"]) as reply:
        lines = reply.read().decode().splitlines()
    return "\n".join(line for line in lines if line.startswith("podlight_database_held"))


FIRST = datetime(2024, 1, 1, tzinfo=UTC)
with DAG(
    "nightly", schedule="@daily", start_date=FIRST, end_date=FIRST + timedelta(1), catchup=True
):
    killed()
    Deferring(task_id="deferring")
    each.expand(number=[1, 2]) >> never()

with DAG("once", schedule="@once", start_date=FIRST, catchup=True):
    leaky()
    if airflow.__version__ >= "3.4":

        @task_group
        def again():
            each.override(task_id="looped").expand(number=[1])

        again.loop(max_iterations=2)
