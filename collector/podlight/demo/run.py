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
from typing import NamedTuple
from urllib.parse import quote

from podlight.config.load import load_settings
from podlight.config.settings import Settings
from podlight.demo.dag_runs import LATE_DAG_ID, DagRunner
from podlight.demo.folder import CONFIG, INSTALL, claim_folder, pass_stores, write_config
from podlight.demo.pod_log import name_pod_log
from podlight.demo.processes import Processes
from podlight.demo.small_airflow import SmallAirflow, inherit_environment
from podlight.model.errors import PodlightError

PASSWORD = "correct-horse-battery-staple"
"""Made up. One task prints it, to show that it reaches no store."""
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_EXAMPLE_COMMANDS = (
    "logs demo killed",
    "logs demo secret",
    "logs --grep warehouse",
    "explain demo killed",
    "explain demo mapped",
    "explain nightly load",
)
_MOST_EXPLAINED = 3
_OWN_DAGS_OPTIONS = {
    "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",
    "AIRFLOW__CORE__PARALLELISM": "8",
}
"""No schedule starts a run, and a few waiting sensors leave room for the tasks they wait for."""


class OwnDags(NamedTuple):
    """A user's folder of DAGs, and how often to run each."""

    folder: Path
    runs: int


def run_demo(
    given: Settings, folder: Path, port: int, once: bool, own: OwnDags | None = None
) -> None:
    """Of the *given* settings, the demo takes the cluster's name, the stores and the plugin's."""
    if own and not own.folder.is_dir():
        raise PodlightError(f"--dags {own.folder} is not a folder")
    if own and own.folder.resolve().is_relative_to(folder.resolve()):
        raise PodlightError(f"--dags is inside {folder}, which the demo empties: move the DAGs")
    shown = False
    try:
        with claim_folder(folder), Processes() as processes, _interruptible():
            demo = _Demo(processes, given, folder, port, own)
            demo.start()
            demo.run_dags()
            demo.show(once)
            shown = True
            if not once:
                processes.wait_for(lambda: None, "Ctrl-C", float("inf"))
    except KeyboardInterrupt:
        if not shown:
            sys.exit(130)


class _Demo:
    """The steps of one demo, in the order in which they run."""

    def __init__(
        self, processes: Processes, given: Settings, folder: Path, port: int, own: OwnDags | None
    ) -> None:
        self._own = own
        self._dag_id = ""
        self._explained = [["explain", LATE_DAG_ID]]
        self._began = time.monotonic()
        self._processes = processes
        self._shown_config = folder / CONFIG
        self._folder = folder = folder.resolve()
        self._env = {**inherit_environment(), "PODLIGHT_CONFIG": str(folder / CONFIG)}
        self._stores = pass_stores(given)
        env = {**self._env, "AIRFLOW_VAR_WAREHOUSE_PASSWORD": PASSWORD}
        dags = Path(__file__).with_name("dags")
        if own:
            passed = ("AIRFLOW_CONN_", "AIRFLOW_VAR_")
            secrets = {name: one for name, one in os.environ.items() if name.startswith(passed)}
            env, dags = self._env | secrets | _OWN_DAGS_OPTIONS, own.folder.resolve()
        self._airflow = SmallAirflow(processes, folder / "airflow", dags, env, port)
        write_config(folder, given, self._airflow.url)
        self._settings = load_settings(environ=self._env)
        self._exporter_url = self._settings.agent.exporter_url
        self._airflow.env["PODLIGHT_EXPORTER__URL"] = self._exporter_url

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
        if self._own:
            log = name_pod_log(self._folder / "pods", INSTALL, "triggerer", "triggerer")
            self._airflow.start("triggerer", "--skip-serve-logs", pod_log=log)
        self._airflow.wait_until_serving()

    def run_dags(self) -> None:
        runner = DagRunner(self._airflow, self._settings, self._print_step)
        if self._own:
            dag_ids = runner.run_own(self._own.runs)
            troubled = runner.list_troubled_runs()[:_MOST_EXPLAINED]
            self._dag_id = troubled[0].dag_id if troubled else dag_ids[0]
            self._explained = [["explain", one.dag_id, f"--run={one.run_id}"] for one in troubled]
        else:
            runner.run_examples()

    def show(self, once: bool) -> None:
        report = str(self._shown_config.with_name("report.html"))
        shown = [
            ["attempts"],
            ["runs"],
            *self._explained,
            ["errors"],
            ["report", "--output", report],
        ]
        advised = [["explain", self._dag_id], ["logs", self._dag_id], ["errors"]]
        if not self._own:
            advised = [line.split() for line in _EXAMPLE_COMMANDS]
        for arguments in shown:
            print(flush=True)
            self._run_command(*arguments)
        lines = [
            "",
            "Look closer" + (":" if once else ", in another terminal:"),
            f"  export PODLIGHT_CONFIG={shlex.quote(str(self._shown_config))}",
            *(f"  {shlex.join([_name_command(), *one])}" for one in (*advised, ["report"])),
        ]
        if not once:
            page = (
                f"dags/{quote(self._dag_id)}" if self._own else "dags/demo/runs/first/tasks/killed"
            )
            lines += [
                "",
                f"Podlight's pages    {self._airflow.url}/plugin/podlight",
                f"Airflow's log view  {self._airflow.url}/{page}",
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
