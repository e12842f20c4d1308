"""The smallest real Airflow 3: SQLite, the LocalExecutor and an API server on loopback."""

import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import urllib3

from podlight.demo.processes import Processes, choose_port
from podlight.model.errors import PodlightError

_OPTIONS = {
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__PARALLELISM": "3",
    "CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
    "API__HOST": "127.0.0.1",
    "API__WORKERS": "1",
    "WORKERS__EXECUTION_API_TIMEOUT": "60",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
}


class AirflowRefused(PodlightError):
    """Airflow's API answered with an error. `detail` is its own text."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


def inherit_environment() -> dict[str, str]:
    """Our environment, less what would point a process at the user's own Airflow or stores."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AIRFLOW", "_AIRFLOW", "PODLIGHT_"))
    }
    direct = env.get("no_proxy") or env.get("NO_PROXY")
    env["NO_PROXY"] = env["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    return env


class SmallAirflow:
    """It keeps all its files in *home*, and asks for no login."""

    def __init__(
        self,
        processes: Processes,
        home: Path,
        dags: Path,
        env: Mapping[str, str],
        port: int = 0,
        python: str = sys.executable,
    ) -> None:
        self.processes = processes
        self.home = home
        self.python = python
        port = choose_port(port)
        self.url = f"http://127.0.0.1:{port}"
        options = {
            **_OPTIONS,
            "CORE__DAGS_FOLDER": str(dags),
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db?timeout=60",
            "API__PORT": str(port),
            "API__BASE_URL": self.url,
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
        }
        self.env = {
            **inherit_environment(),
            **{f"AIRFLOW__{name}": value for name, value in options.items()},
            "AIRFLOW_HOME": str(home),
            **env,
        }
        self._http = urllib3.PoolManager(retries=False, timeout=60)

    def start(self, *args: str, pod_log: Path | None = None) -> str:
        """Start an `airflow` command, and return its name among the processes."""
        name = f"airflow {args[0]}"
        log = pod_log or self.home / f"{args[0]}.log"
        command = [self.python, "-m", "airflow", *args]
        self.processes.start(name, command, self.env, log, as_pod=bool(pod_log), grace_seconds=3)
        return name

    def run(self, *args: str) -> None:
        """Run an `airflow` command to its end."""
        self.processes.finish(self.start(*args))

    def boot(self) -> None:
        """Create the database, read the DAGs and start the API server."""
        self.run("db", "migrate")
        self.start("api-server")
        self.run("dags", "reserialize")

    def wait_until_serving(self) -> None:
        def answers() -> bool:
            # The API that tasks call builds itself on its first request, which takes seconds.
            try:
                return self._http.request("GET", f"{self.url}/execution/health").status < 500
            except urllib3.exceptions.HTTPError:
                return False

        self.processes.wait_for(answers, "Airflow's API server")

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Use the REST API."""
        try:
            reply = self._http.request(method, f"{self.url}/api/v2/{path}", json=body)
        except urllib3.exceptions.HTTPError:
            raise PodlightError(f"Airflow does not answer: see the logs in {self.home}") from None
        if reply.status >= 300:
            problem = f"Airflow answered {reply.status} to {path}: see {self.home}"
            raise AirflowRefused(problem, reply.data.decode(errors="replace")[:500])
        return reply.json()
