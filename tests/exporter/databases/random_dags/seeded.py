"""DAGs whose tasks, order and durations follow from `SEED`. For Airflow 2 and 3.

A task that is named `running_*` or `deferred_*` stays so until it is cleared, marked or deleted.
"""

import os
import random
import time
from datetime import UTC, datetime, timedelta

import airflow

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import BaseOperator
    from airflow.sensors.base import BaseSensorOperator
    from airflow.triggers.temporal import TimeDeltaTrigger
else:
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, BaseOperator, BaseSensorOperator, task

choices = random.Random(int(os.environ["SEED"]))


def is_again(context):
    return "again" in (context["dag_run"].conf or {})


def leave_mark(context):
    """Return how often the task has now called this."""
    with open(os.path.join(os.environ["MARKS"], context["ti"].task_id), "a") as marks:
        marks.write(".")
        return marks.tell()


def holds(context):
    leave_mark(context)
    return context["ti"].try_number == 1 and not is_again(context)


class Running(BaseOperator):
    def execute(self, context):
        while holds(context):
            time.sleep(0.2)

    def on_kill(self):
        if not airflow.__version__.startswith("2."):
            raise SystemExit(1)  # Airflow 3 otherwise lets it run on.


class Deferring(BaseOperator):
    def __init__(self, seconds, **options):
        super().__init__(**options)
        self.seconds = seconds

    def execute(self, context):
        if holds(context):
            trigger = TimeDeltaTrigger(timedelta(seconds=self.seconds))
            self.defer(trigger=trigger, method_name="resume")

    def resume(self, context, event=None):
        pass


class Rescheduling(BaseSensorOperator):
    def poke(self, context):
        return leave_mark(context) > 1


@task(trigger_rule="all_done", retry_delay=timedelta(seconds=3))
def work(seconds, failures, **context):
    time.sleep(seconds)
    if context["ti"].try_number <= failures and not is_again(context):
        raise ValueError("as planned")


def make_dag(name):
    return DAG(name, schedule=None, start_date=datetime(2024, 1, 1, tzinfo=UTC))


with make_dag("seeded"):
    last = {"trigger_rule": "all_done"}
    tasks = [
        work.override(task_id="retried", retries=1)(choices.random(), choices.randint(1, 2)),
        work.override(task_id="mapped")
        .partial(seconds=choices.random())
        .expand(failures=choices.sample([0, 1], 2)),
        Deferring(task_id="resumed", seconds=4, **last),
        Rescheduling(task_id="sensor", mode="reschedule", poke_interval=4, **last),
    ]
    choices.shuffle(tasks)
    for place, later in enumerate(tasks[2:], 2):
        choices.choice(tasks[:place]) >> later
    for action in ("cleared", "failed", "success"):
        Running(task_id=f"running_{action}", retry_delay=timedelta(seconds=3))
        Deferring(task_id=f"deferred_{action}", seconds=3600)

with make_dag("remade"):
    work(choices.random(), 1)
    Running(task_id="running_deleted")
    Deferring(task_id="deferred_deleted", seconds=3600)
