"""`podlight demo` as a user starts it, with a note of every process that it starts."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil

from tests.support.waiting import wait_for


class Demo:
    def __init__(self, cwd, *options, env=None):
        self.folder = cwd / ".podlight"
        self._cwd = cwd
        self._output = cwd / "output.txt"
        self._seen = set()
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "podlight", "demo", *options],
                cwd=cwd,
                env=os.environ | (env or {}),
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait_until(self, probe, what):
        def look():
            with suppress(psutil.NoSuchProcess):
                self._seen.update(psutil.Process(self.process.pid).children(recursive=True))
            ended = self.process.poll() is not None
            found = probe()
            assert found or not ended, self.output
            return found

        return wait_for(look, what, seconds=280)

    def wait(self):
        self.wait_until(lambda: self.process.poll() is not None, "the demo's end")
        return self.process.returncode

    def list_survivors(self):
        assert self._seen
        survivors = []
        for process in self._seen:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    survivors.append(process)
        return survivors

    def podlight(self, *arguments):
        """The output of another command, pointed at the demo as the demo advises."""
        env = os.environ | {"PODLIGHT_CONFIG": ".podlight/podlight.yaml"}
        command = [sys.executable, "-m", "podlight", *arguments]
        return subprocess.check_output(command, cwd=self._cwd, env=env, text=True)

    def list_airflows_attempts(self):
        """(task, map index, try, state) of each attempt of the DAG `demo`, as Airflow has them."""
        sql = "select task_id, region_index, try_number, state from task_instance where dag_id = ?"
        with closing(sqlite3.connect(self.folder / "airflow/airflow.db")) as database:
            return sorted(database.execute(sql, ["demo"]))

    def read_airflows_log(self, task, map_index, try_number):
        """The messages in the log file that Airflow itself wrote for an attempt."""
        folder = self.folder / f"airflow/logs/dag_id=demo/run_id=first/task_id={task}"
        if map_index >= 0:
            folder /= f"map_index={map_index}"
        lines = (folder / f"attempt={try_number}.log").read_text().splitlines()
        return [json.loads(line)["event"] for line in lines]


@contextmanager
def start_demo(cwd, *options, env=None):
    demo = Demo(cwd, *options, env=env)
    try:
        yield demo
    finally:
        demo.process.terminate()
        demo.process.wait()
