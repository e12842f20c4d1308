"""A real SparkSubmitOperator and spark-submit. `make test-spark` runs this; CI has no time to."""

import json
from pathlib import Path

import pytest

from tests.cluster.airflow_install import poll, run_airflow
from tests.cluster.harness.layout import API
from tests.cluster.kube import manifest
from tests.cluster.test_airflow import wait_for_attempts, wait_in_view

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def airflow(kube, podlight, loki):
    kube.create(manifest("ServiceAccount", "spark", "jobs"))
    kube.grant("jobs", "jobs/spark", ["pods", "configmaps", "services", "persistentvolumeclaims"])
    spark = {"conn_type": "spark", "host": f"k8s://{API}", "extra": {"deploy-mode": "cluster"}}
    everywhere = {"AIRFLOW_CONN_SPARK": json.dumps(spark), "KUBERNETES_API": API}
    components = {"api-server": {"PODLIGHT_LOKI__URL": loki.url}, "scheduler": {}}
    dags = Path(__file__).with_name("dags")
    with run_airflow(kube, "payments", dags, everywhere, components, others=["jobs"]) as airflow:
        airflow.trigger("spark")
        yield airflow


def test_every_pod_of_a_job_is_counted(airflow, podlight):
    assert airflow.wait_for_end("spark", "job") == "failed"

    (attempt,) = wait_for_attempts(podlight, "spark", "job")
    assert attempt["cause"]["text"] == "2 of 2 Job pods exited with an error"


def test_an_executor_that_runs_out_of_memory_is_the_cause(airflow, podlight, loki):
    poll(lambda: airflow.kube.pods("jobs", "spark-role=driver"), "the driver")
    assert airflow.wait_for_end("spark", "submit") == "failed"

    cause = r"^(Correction: )?Failed: 1 of \d executors ran out of memory \(limit 1 GiB\)\."
    view = wait_in_view(airflow, "spark", "submit", cause)
    (attempt,) = wait_for_attempts(podlight, "spark", "submit")
    print(*view[-8:], attempt["roles"], sep="\n")
    driver, executors = attempt["roles"]
    assert (driver["role"], driver["pods"], executors["role"]) == ("driver", 1, "executor")
    assert min(driver["cpu_seconds"], executors["cpu_seconds"]) > 1
    assert not podlight.attempts("jobs", "spark")
    assert any("Py4JJavaError" in line and "\n\tat " in line for line in loki.lines(install="jobs"))
