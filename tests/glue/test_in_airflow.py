"""The real GlueJobOperator and a real agent, with the stand-in and with moto."""

import json
import os
import time
from pathlib import Path

import boto3
import msgspec
import pytest
import urllib3

from podlight.demo.processes import Processes
from podlight.model.facts.task import Ended
from tests.glue.tracking import GlueExporter
from tests.servers.glue import ACCOUNT, REGION, Glue
from tests.support.airflow import find_python, run_airflow
from tests.support.node import Node
from tests.support.waiting import free_port, wait_for

pytestmark = [pytest.mark.airflows, pytest.mark.xdist_group("glue")]
JOBS = {"sales / día": "waits", "returns": "returns", "defers": "defers"}
JOBS["reattaches"] = "reattaches"


def answers(url):
    try:
        return urllib3.request("GET", f"{url}/moto-api/", retries=False, timeout=60).status == 200
    except urllib3.exceptions.HTTPError:
        return False


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    """A client of moto, which has a job with more runs than a first page holds."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [find_python("aws"), "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with Processes() as processes:
        processes.start("moto", command, dict(os.environ), tmp_path_factory.mktemp("moto") / "log")
        processes.wait_for(lambda: answers(url), "moto")
        client = boto3.Session().client("glue", region_name=REGION, endpoint_url=url)
        size = {"WorkerType": "G.2X", "NumberOfWorkers": 3}
        job = {"Role": "role", "Command": {"Name": "glueetl"}, "Tags": {"team": "ml"}, **size}
        client.create_job(Name="moto", **job)
        for _ in range(12):
            client.start_job_run(JobName="moto", **size)
        yield client


@pytest.fixture(scope="module")
def stand_in():
    """A run ends when a task first asks about it."""
    with Glue() as glue:

        def end_run(action, given):
            if action == "GetJobRun":
                glue.end_run(glue.runs[given["JobName"]][-1], ExecutionTime=900)

        glue.refuse = end_run
        for job in JOBS:
            glue.add_job(job)
        yield glue


@pytest.fixture(scope="module")
def facts(stand_in, moto, tmp_path_factory):
    folder = tmp_path_factory.mktemp("glue")
    connection = {"conn_type": "aws", "extra": {"endpoint_url": moto.meta.endpoint_url}}
    env = {
        "AWS_ENDPOINT_URL": stand_in.url,
        "AWS_DEFAULT_REGION": REGION,
        "AIRFLOW_CONN_AWS_DEFAULT": "aws://",
        "AIRFLOW_CONN_MOTO": json.dumps(connection),
    }
    with run_airflow(folder, Path(__file__).with_name("dags"), "aws", env) as airflow:
        airflow.start_component("scheduler")
        airflow.start_component("triggerer")
        airflow.trigger("glue_jobs")
        airflow.wait_for_run("glue_jobs")
        assert airflow.query("select state from dag_run") == [("success",)]
        with Node(folder / "node") as node:
            agent = {"logs_dir": str(airflow.logs_dir)}
            node.start(agent=agent, kubernetes=False, local={"path": str(folder / "store")})

            def count_successes():
                return len({f.attempt for f in node.facts.of(Ended) if f.body.state == "success"})

            wait_for(lambda: count_successes() == 5, "every task's end")
            return node.facts.facts[:]


def track(folder):
    exporter = GlueExporter(folder, account={"requests_per_second": 1000})
    exporter.now = time.time()
    return exporter


def test_each_mode_joins_its_run_to_its_attempt(facts, stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", stand_in.url)
    assert b"CANARY" not in msgspec.json.encode(facts)
    with track(tmp_path) as exporter:
        exporter.ingest.commit(facts)
        exporter.poll(1)
        exporter.poll(130)
        runs = exporter.runs()
        assert len(runs) == 4, "the second try started none"
        assert {run.job: (run.attempt.task_id, run.attempt.try_number) for run in runs} == {
            job: (task, 1) for job, task in JOBS.items()
        }
        lines = exporter.glue_lines()
        assert (
            sum("succeeded: ran 15 min; 10 G.1X workers; about 1.10" in one for one in lines) == 4
        )
        assert sum("Glue job returns is running" in one for one in lines) == 1
        assert sum("Try 1 started it" in one for one in lines) == 1
        exporter.wait(600)
        assert exporter.metric("cost_total", part="glue") == pytest.approx(3 * 1.10)


def test_moto_is_read_through_an_assumed_role(facts, moto, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.meta.endpoint_url)
    exporter = track(tmp_path)
    exporter.config["glue"]["main"]["role_arn"] = f"arn:aws:iam::{ACCOUNT}:role/podlight"
    with exporter:
        exporter.ingest.commit(facts)
        exporter.poll(1)
        moto.start_job_run(JobName="moto")  # It comes last in moto's list.
        exporter.poll()
        runs = exporter.runs()
    assert len(runs) == 14
    assert {run.team for run in runs} == {"ml"}
    assert [run.attempt.task_id for run in runs if run.attempt] == ["moto"]
    # moto always says Glue 0.9 and 123 s, so six DPUs are billed for ten minutes.
    assert runs[-1].cost == pytest.approx(0.44)
