"""Runs the demo from start to end."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import urllib3

from podlight.config.load import load_settings
from podlight.config.settings import Settings
from podlight.demo.folder import CONFIG, INSTALL, claim_folder, pass_stores, write_config
from podlight.demo.pod_log import name_pod_log
from podlight.demo.processes import Processes
from podlight.demo.small_airflow import SmallAirflow, inherit_environment
from podlight.explain.attempt import name_task
from podlight.explain.fields import decode_attempts
from podlight.model.attempt import AttemptId
from podlight.model.errors import PodlightError
from podlight.model.summary import Summary
from podlight.stores.registry import open_reader

DAG_ID = "demo"
PASSWORD = "correct-horse-battery-staple"
"""Made up. One task prints it, to show that it reaches no store."""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo(given: Settings, folder: Path, port: int, once: bool) -> None:
    """Of the *given* settings, the demo takes the cluster's name, the stores and the plugin's."""
    shown = False
    try:
        with claim_folder(folder), Processes() as processes, _interruptible():
            demo = _Demo(processes, given, folder, port)
            demo.start()
            demo.run_tasks()
            demo.show(once)
            shown = True
            if not once:
                processes.wait_for(lambda: None, "Ctrl-C", float("inf"))
    except KeyboardInterrupt:
        if not shown:
            sys.exit(130)


class _Demo:
    """The steps of one demo, in the order in which they run."""

    def __init__(self, processes: Processes, given: Settings, folder: Path, port: int) -> None:
        self._began = time.monotonic()
        self._processes = processes
        self._shown_config = folder / CONFIG
        self._folder = folder = folder.resolve()
        self._env = {**inherit_environment(), "PODLIGHT_CONFIG": str(folder / CONFIG)}
        self._stores = pass_stores(given)
        env = {**self._env, "AIRFLOW_VAR_WAREHOUSE_PASSWORD": PASSWORD}
        dags = Path(__file__).with_name("dags")
        self._airflow = SmallAirflow(processes, folder / "airflow", dags, env, port)
        write_config(folder, given, self._airflow.url)
        self._settings = load_settings(environ=self._env)
        self._exporter_url = self._settings.agent.exporter_url

    def start(self) -> None:
        self._print_step("Starting the exporter and the agent")
        for name in ("exporter", "agent"):
            command = [sys.executable, "-m", "podlight", name]
            log = self._folder / "output" / f"{name}.log"
            self._processes.start(name, command, self._env | self._stores, log, grace_seconds=25)
        self._print_step("Starting Airflow")
        self._airflow.boot()
        log = name_pod_log(self._folder / "pods", INSTALL, "scheduler", "scheduler")
        self._airflow.start("scheduler", "--skip-serve-logs", pod_log=log)
        self._airflow.wait_until_serving()

    def run_tasks(self) -> None:
        self._print_step(
            f"Running the DAG `{DAG_ID}`: watch it at {self._airflow.url}/dags/{DAG_ID}"
        )
        runs = f"dags/{DAG_ID}/dagRuns"
        self._airflow.call("POST", runs, {"dag_run_id": "first", "logical_date": None})
        ended: set[AttemptId] = set()

        def is_over() -> bool:
            over = self._airflow.call("GET", f"{runs}/first")["state"] in ("success", "failed")
            for summary in self._list_attempts():
                if summary.ended_at and (attempt := summary.attempt) not in ended:
                    ended.add(attempt)
                    self._print_step(
                        f"  {name_task(attempt)}, try {attempt.try_number}: {summary.state}"
                    )
            return over

        self._processes.wait_for(is_over, "the tasks")
        tasks = self._airflow.call("GET", f"{runs}/first/taskInstances")["task_instances"]
        tries = sum(task["try_number"] for task in tasks)
        self._processes.wait_for(lambda: is_over() and len(ended) >= tries, "the last attempts")
        self._print_step("Waiting for the exporter to close each log")
        self._processes.wait_for(lambda: self._count_closed_logs() >= tries, "the closing lines")

    def show(self, once: bool) -> None:
        print(flush=True)
        self._run_command("attempts")
        print(flush=True)
        self._run_command("report", "--output", str(self._shown_config.with_name("report.html")))
        podlight = shlex.quote(_name_command())
        lines = [
            "",
            "Look closer" + (":" if once else ", in another terminal:"),
            f"  export PODLIGHT_CONFIG={shlex.quote(str(self._shown_config))}",
            f"  {podlight} logs demo killed",
            f"  {podlight} logs demo secret",
            f"  {podlight} explain demo killed",
            f"  {podlight} explain demo mapped",
            f"  {podlight} report",
        ]
        if not once:
            lines += [
                "",
                f"Airflow's log view  {self._airflow.url}/dags/demo/runs/first/tasks/killed",
                f"Task metrics        {self._exporter_url}/metrics",
                f"The agent's own     http://{self._settings.agent.listen}/metrics",
                "",
                "Ctrl-C stops it all.",
            ]
        print(*lines, sep="\n", flush=True)

    def _run_command(self, *args: str) -> None:
        command = [sys.executable, "-m", "podlight", *args]
        if subprocess.run(command, env=self._env, check=False).returncode:
            raise PodlightError(f"the demo's `podlight {args[0]}` failed")

    def _list_attempts(self) -> list[Summary]:
        try:
            reply = urllib3.request("GET", f"{self._exporter_url}/v1/attempts", timeout=30)
        except urllib3.exceptions.HTTPError:
            return []
        return decode_attempts(reply.data).attempts if reply.status == 200 else []

    def _count_closed_logs(self) -> int:
        assert self._settings.local
        reader = open_reader(self._settings.local)
        return len({line.source for line in reader.read({"component": "exporter"}, 0, 2**62)})

    def _print_step(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:5.1f} s  {text}", flush=True)


def _name_command() -> str:
    """How the user can call `podlight`, which `make demo` does not put on the PATH."""
    script = Path(sys.executable).with_name("podlight")
    if shutil.which("podlight") == str(script) or not script.exists():
        return "podlight"
    return os.path.relpath(script) if script.is_relative_to(Path.cwd()) else str(script)


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first stop signal ends the block. After the block none can cut the clean-up short."""

    def ignore_all() -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def stop(number: int, frame: object) -> None:
        ignore_all()
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        yield
    finally:
        ignore_all()
