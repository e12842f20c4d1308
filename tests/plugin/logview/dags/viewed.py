"""Attempts in each state that the log view must serve, on Airflow 2 and 3."""

import logging
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import airflow
from kubernetes.client import models as k8s
from ringing_trigger import RingingTrigger

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task, task_group
    from airflow.models import BaseOperator
else:
    from airflow.sdk import DAG, BaseOperator, task, task_group

log = logging.getLogger("viewed")


@task(retries=1, retry_delay=timedelta(0))
def retried(ti=None):
    print("::group::Mine")
    log.warning("careful in try %d", ti.try_number)
    print("::endgroup::")
    if ti.try_number == 1:
        raise ValueError("no luck")


@task
def mapped(word):
    print(f"mapped to {word}")


@task
def expired():
    print("from long ago")


@task
def killed():
    for number in range(300):
        print(f"count {number:03}")
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)


@task
def running():
    print("before the gate")
    while not (Path(os.environ["AIRFLOW_HOME"]) / "gate").exists():
        time.sleep(0.1)
    print("after the gate")


class Deferred(BaseOperator):
    def execute(self, context):
        print("before deferring")
        self.defer(trigger=RingingTrigger(), method_name="resume")

    def resume(self, context, event):
        print("after deferring")


@task
def step():
    print(f"in a pass at {time.time_ns()}")


@task_group
def looped():
    step()


with DAG("viewed", schedule=None):
    retried()
    mapped.expand(word=["zero", "one"])
    expired()
    expired.override(task_id="behind")()
    killed()
    running()
    expired.override(
        task_id="elsewhere",
        executor_config={"pod_override": k8s.V1Pod(metadata=k8s.V1ObjectMeta(namespace="ml"))},
    )()
    Deferred(task_id="deferred")
    if hasattr(looped, "loop"):
        looped.loop(max_iterations=2)


@task
def refill():
    print(f"execution {(Path(os.environ['AIRFLOW_HOME']) / 'execution').read_text()}")


with DAG("recreated", schedule=None):
    refill()
