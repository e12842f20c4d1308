"""A real Airflow of any supported version, for tests.

    with run_airflow(tmp_path, dags_folder, version="2.11") as airflow:
        airflow.start_component("scheduler")
        airflow.trigger("my_dag")
        airflow.wait_for_run("my_dag")

`version=None` is the one in this environment. The others come from `make test-airflows`.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from podlight.demo.pod_log import name_pod_log
from podlight.demo.processes import Processes
from podlight.demo.small_airflow import SmallAirflow

ROOT = Path(__file__).parents[2]
OTHER_VERSIONS = os.environ.get("AIRFLOWS", "2.11 3.1").split()
_RUNS = Path(__file__).with_name("airflow_runs.py")


def find_python(version):
    if version is None:
        return sys.executable
    python = ROOT / ".tools/airflow" / version / "bin/python"
    assert python.exists(), f"Airflow {version} is not installed: run `make test-airflows`"
    return str(python)


class Airflow(SmallAirflow):
    """Its components' consoles are pod logs under `logs_dir`, in the namespace `airflow`."""

    def __init__(self, processes, folder, dags, version=None, env=None):
        self.is_2 = bool(version) and version.startswith("2.")
        env = {"_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK": "1", **(env or {})}
        # A queued pod command stays good however long a test takes to run it.
        env.setdefault("AIRFLOW__EXECUTION_API__JWT_EXPIRATION_TIME", "86400")
        env.setdefault("AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT", "86400")
        env.setdefault("AIRFLOW__CORE__FERNET_KEY", "A" * 43 + "=")  # 3.1 generates none.
        if self.is_2:
            # Its scheduler would otherwise parse the DAGs without a pause.
            env["AIRFLOW__SCHEDULER__STANDALONE_DAG_PROCESSOR"] = "True"
        super().__init__(processes, folder / "airflow", dags, env, python=find_python(version))
        # Without bytecode Airflow starts three times slower, and images buffer by default.
        for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
            self.env.pop(name, None)
        self.logs_dir = folder / "pods"

    def boot(self):
        if self.is_2:
            self.run("db", "migrate")
            self.run("dags", "reserialize")
        else:
            super().boot()
            self.wait_until_serving()

    def start_component(self, *args):
        """Start `scheduler`, `triggerer` or `celery worker`, and return the path of its pod log."""
        log = name_pod_log(self.logs_dir, "airflow", args[0], args[0])
        self.start(*args, "--skip-serve-logs", pod_log=log)
        return log

    def stop_component(self, name):
        self.processes.stop(f"airflow {name}")

    def trigger(self, *dag_ids, run_id="run"):
        """Start a run of each DAG, for the scheduler to take."""
        self._make_runs({"dag_id": dag_id, "run_id": run_id} for dag_id in dag_ids)

    def queue(self, dag_id, tasks):
        """The KubernetesExecutor's pod commands for (task_id, run_id) pairs of a paused DAG."""
        runs = ({"dag_id": dag_id, "task_id": task, "run_id": run} for task, run in tasks)
        return [[self.python, *command] for command in self._make_runs(runs)]

    def intervene(self, dag_id, task_id, actions):
        """Do to a task what a user can: `actions` maps a run id to what `Ended` calls that."""
        ids = {"dag_id": dag_id, "task_id": task_id}
        self._make_runs({**ids, "run_id": run, "action": action} for run, action in actions.items())

    def run_pod(self, command, **env):
        """Run a pod command to its end as a plain process."""
        env = {**self.env, "AIRFLOW_IS_K8S_EXECUTOR_POD": "True", **env}
        return subprocess.run(command, env=env, capture_output=True, timeout=240, check=False)

    def query(self, sql, *values):
        """Read the metadata database, if it is the default SQLite file."""
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()

    def wait_for_run(self, dag_id, run_id="run"):
        sql = "select 1 from dag_run where dag_id=? and run_id=? and state in ('success','failed')"
        self.processes.wait_for(lambda: self.query(sql, dag_id, run_id), f"the run of {dag_id}")

    def _make_runs(self, runs):
        result = self.home / "commands.json"
        command = [self.python, "-P", str(_RUNS), json.dumps(list(runs)), str(result)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(result.read_text())


@contextmanager
def run_airflow(folder, dags, version=None, env=None):
    """An Airflow with its database made, its DAGs read and, on 3, its API server at `.url`."""
    with Processes() as processes:
        airflow = Airflow(processes, folder, dags, version, env)
        airflow.boot()
        yield airflow
