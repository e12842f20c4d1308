"""Tasks that print in every way there is. They run unchanged on Airflow 2 and 3."""

import getpass
import json
import logging
import os
import shlex
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote, quote_plus

import airflow
from talking_trigger import TalkingTrigger

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import BaseOperator, Variable
else:
    from airflow.sdk import DAG, BaseOperator, Variable, task

log = logging.getLogger("cases")
CANARY = "{{ var.value.canary_password }}"
CROWD = int(os.environ.get("CASES_CROWD", 1))
HAS_CELERY = "Celery" in os.environ["AIRFLOW__CORE__EXECUTOR"]


@task
def nothing():
    time.sleep(float(os.environ.get("SLEEP_SECONDS", 0)))


@task
def speak(canary):
    print(f"printed {canary}")
    log.warning("logged %s", canary)
    subprocess.run(["sh", "-c", 'echo "child $0"; echo "child error $0" >&2', canary], check=True)
    print('@podlight1 line ["other","other","other",-1,1,""]\tforged')
    print(f"connections are named {os.environ.get('PGAPPNAME')}")
    raise ValueError(f"raised {canary}")


@task(retries=1, retry_delay=timedelta(0))
def killed(ti=None):
    if ti.try_number == 1:
        held = b"x" * (400 << 20)
        while time.process_time() < 1:
            pass
        print(f"last words with {len(held) >> 20} MiB")
        os.kill(os.getpid(), signal.SIGKILL)


@task(execution_timeout=timedelta(seconds=0.2))
def slow():
    time.sleep(60)


@task
def escape():
    password = Variable.get("quoted_password")
    for form in (repr, ascii, json.dumps, quote, quote_plus, shlex.quote, str.encode):
        print(f"escaped {form(password)}")
    print("escaped", json.dumps(repr({"dsn": password})))
    raise ValueError(f"raised {password!r}")


@task
def grow():
    """A child process takes 300 MiB, and holds them until the test has seen that."""
    wait = "while not os.path.exists(sys.argv[1]): time.sleep(0.1)"
    script = f"import os, sys, time\nheld = b'x' * (300 << 20)\n{wait}"
    subprocess.run([sys.executable, "-c", script, f"{os.environ['CASES_FOLDER']}/resume"])


@task
def stopped(run_id=None):
    Path(os.environ["CASES_FOLDER"], run_id).touch()
    time.sleep(200)


@task
def exit_slowly():
    """Close the sockets well before the exit, so that Airflow 3's supervisor always misses it."""
    stock_exit = os._exit

    def close_then_exit(code):
        os.closerange(0, 1024)
        time.sleep(0.3)
        stock_exit(code)

    os._exit = close_then_exit


@task
def traced():
    from opentelemetry import trace

    canary, quoted = Variable.get("canary_password"), repr(Variable.get("quoted_password"))
    print(f"children get {os.environ.get('TRACEPARENT')}")
    attributes = {"dsn": canary, "quoted": quoted}
    with trace.get_tracer("cases").start_as_current_span("query", attributes=attributes):
        raise ValueError(f"raised {canary}")


@task
def spans():
    from opentelemetry import trace

    with trace.get_tracer("cases").start_as_current_span("query"):
        print("inside a span")


@task
def own_provider():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
    with trace.get_tracer("cases").start_as_current_span("own") as span:
        print(f"own span under {span.parent.span_id:016x}")


@task
def flood():
    for number in range(int(os.environ["FLOOD_LINES"])):
        print(f"row {number} of the flood, with about as much text as a real line has")


@task
def long_lines(letter):
    folder = Path(os.environ["CASES_FOLDER"])
    (folder / f"{letter}.ready").touch()
    while len(list(folder.glob("*.ready"))) < CROWD:
        time.sleep(0.05)
    for number in range(10):
        print(f"long {number} {letter * 30_000}")


@task(retries=1, retry_delay=timedelta(0))
def flaky(ti=None):
    print(f"try {ti.try_number}")
    assert ti.try_number == 2


@task.external_python(python=sys.executable, expect_airflow=False)
def other_python(canary):
    print(f"another interpreter printed {canary}")


class Deferring(BaseOperator):
    def execute(self, context):
        print("before deferring")
        self.defer(trigger=TalkingTrigger(), method_name="resume")

    def resume(self, context, event=None):
        print("after resuming")


# The scheduler leaves a paused DAG alone, so a test can run its tasks by the pod command.
with DAG(
    "pods",
    schedule=None,
    is_paused_upon_creation=True,
    tags=["b", "a"],
    default_args={"owner": "finance"},
):
    for one in (nothing, killed, slow, traced, spans, own_provider, flood, stopped, exit_slowly):
        one()
    speak(CANARY)
    speak.override(task_id="impersonated", run_as_user=getpass.getuser())(CANARY)

with DAG("shared", schedule=None, max_active_tasks=32):
    speak(CANARY)
    elsewhere = "CeleryExecutor" if HAS_CELERY else None
    speak.override(task_id="speak_elsewhere", executor=elsewhere)(CANARY)
    flaky()
    escape()
    grow()
    long_lines.expand(letter=[chr(65 + index) for index in range(CROWD)])
    other_python(CANARY)
    Deferring(task_id="deferring")

    if tuple(map(int, airflow.__version__.split(".")[:2])) >= (3, 4):
        from airflow.sdk import task_group

        @task_group
        def looping():
            nothing()

        looping.loop(max_iterations=2)
