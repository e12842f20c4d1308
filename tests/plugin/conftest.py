"""One real Airflow for each version, shared by all of the plugin's tests."""

import os
from pathlib import Path

import pytest

from podlight.model.facts.task import Ended, MemoryGrew, Started
from tests.plugin.consoles import CANARY, QUOTED, Printed
from tests.plugin.pod_api import PodApi
from tests.support.airflow import OTHER_VERSIONS, run_airflow

DAGS = Path(__file__).with_name("dags")
PODS = {
    "speak": ["json", "text", "debug", "off", "wrong", "forwarded", "site", "uncopied"],
    "stopped": ["cleared", "marked_failed", "marked_success", "deleted"],
    "exit_slowly": ["json"],
    "impersonated": ["json"],
    "killed": ["json"],
    "slow": ["json"],
    "nothing": ["unrecognised"],
    "traced": ["http", "grpc", "airflow"],
    "spans": ["refusing", "hanging"],
    "own_provider": ["http"],
}


def pytest_generate_tests(metafunc):
    """A test that needs Airflow runs on this environment's and on each of the others."""
    if "airflow" not in metafunc.fixturenames:
        return
    versions = []
    for version in (None, *OTHER_VERSIONS):
        marks = [pytest.mark.airflows, pytest.mark.xdist_group(f"airflow{version or ''}")]
        versions.append(pytest.param(version, id=version or "newest", marks=marks))
    if only := getattr(metafunc.module, "ONLY_VERSION", None):
        versions = [one for one in versions if one.values == (only,)]
    metafunc.parametrize("version", versions, indirect=True, scope="session")


def pytest_itemcollected(item):
    if "airflow" in item.fixturenames:
        item.add_marker(pytest.mark.timeout(900))  # The first also waits for the fixtures.


@pytest.fixture(scope="session")
def version(request):
    return request.param


@pytest.fixture(scope="session")
def airflow(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("airflow")
    env = {
        "AIRFLOW_VAR_CANARY_PASSWORD": CANARY,
        "AIRFLOW_VAR_QUOTED_PASSWORD": QUOTED,
        "AIRFLOW__CORE__PARALLELISM": "20",
        "PYTHONPATH": os.fspath(DAGS),
        "CASES_FOLDER": str(folder),
        "CASES_CROWD": "3" if version else "16",
    }
    if version:
        env |= {
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor,CeleryExecutor",
            "AIRFLOW__CORE__PARALLELISM": "5",
            "AIRFLOW__CELERY__BROKER_URL": f"sqla+sqlite:///{folder}/broker.db",
            "AIRFLOW__CELERY__RESULT_BACKEND": f"db+sqlite:///{folder}/results.db",
            "AIRFLOW__CELERY__OPERATION_TIMEOUT": "120",
            "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
            "AIRFLOW__CELERY__WORKER_CONCURRENCY": "1",
        }
    with run_airflow(folder, DAGS, version, env) as running:
        yield running


@pytest.fixture(scope="session")
def commands(airflow):
    """The pod command of each case of `PODS`, by its task and run id. Each can be run once."""
    cases = [(task, f"{task}+{case}") for task, cases in PODS.items() for case in cases]
    return dict(zip(cases, airflow.queue("pods", cases), strict=True))


@pytest.fixture(scope="session")
def run_pod(airflow, commands):
    """Runs one of those commands to its end, and gives what it printed."""

    def run(task, case, **env):
        run_id = f"{task}+{case}"
        done = airflow.run_pod(commands.pop((task, run_id)), **env)
        assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
        printed = Printed(done.stdout)
        printed.stderr = done.stderr.decode()
        sql = "select state from task_instance where run_id=? and task_id=? and try_number=1"
        printed.state_in_airflow = (airflow.query(sql, run_id, task) or [[None]])[0][0]
        return printed

    return run


@pytest.fixture(scope="session")
def pod_api(airflow):
    with PodApi(airflow.logs_dir, Path(airflow.env["CASES_FOLDER"]) / "kubeconfig") as api:
        yield api


@pytest.fixture(scope="session")
def consoles(airflow, version, pod_api):
    """What each component printed while it ran the DAGs `shared` and `operators`."""
    commands = {"scheduler": ["scheduler"], "triggerer": ["triggerer"]}
    if version:
        # With a recent click, Airflow 2.11 passes Celery no name unless it is given one.
        commands["worker"] = ["celery", "worker", "--celery-hostname", "worker"]
    logs = {name: airflow.start_component(*command) for name, command in commands.items()}
    airflow.trigger("shared", "operators")

    def list_facts(kind):
        return [fact for log in logs.values() for fact in Printed.from_pod_log(log).select(kind)]

    def is_deferred():
        # Airflow fails a task that resumes before its scheduler has heard of the first exit.
        if airflow.query("select count(*) from task_instance where state='deferred'") != [(2,)]:
            return False
        if not any(fact.rss_bytes > 300 << 20 for fact in list_facts(MemoryGrew)):
            return False
        heard = logs["scheduler"].read_bytes().count(b"Received executor event with state success")
        states = [fact.state for fact in list_facts(Ended)]
        return states.count("deferred") == 2 and heard >= len(states)

    def is_quiet():
        starts = {fact.started_at for fact in list_facts(Started)}
        return starts == {fact.started_at for fact in list_facts(Ended)}

    airflow.processes.wait_for(is_deferred, "two tasks to defer", seconds=600)
    Path(airflow.env["CASES_FOLDER"], "resume").touch()
    pod_api.finish("deferred")
    airflow.wait_for_run("shared")
    airflow.wait_for_run("operators")
    airflow.processes.wait_for(is_quiet, "the last end fact")
    for command in commands.values():
        airflow.stop_component(command[0])
    return {name: Printed.from_pod_log(log) for name, log in logs.items()}
