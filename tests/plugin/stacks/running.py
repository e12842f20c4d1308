"""Starts a task's parent process, and reads its console while it runs."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from podlight.model.facts.stacks import Profiled, StackSampled
from tests.plugin.consoles import Printed

ROOT = Path(__file__).parents[3]
SILENT = {"PODLIGHT_PLUGIN__SILENT_SECONDS": "0.4"}
CASES = "tests.plugin.dags.stack_cases"
HANGS = ("on_socket", "on_lock", "on_sleep", "on_child", "on_cpu", "holding_gil")


class RunningTask:
    """A parent process and what it has printed so far."""

    def __init__(self, process):
        self.process, self.data = process, b""

    @property
    def printed(self):
        return Printed(self.data)

    @property
    def stacks(self):
        return self.printed.select(StackSampled)

    @property
    def profiles(self):
        return self.printed.select(Profiled)

    def wait_for(self, find):
        """Read until *find* gives something. The test's time limit ends a wait in vain."""
        while not (found := find()):
            more = self.process.stdout.read1()
            assert more, self.data.decode()[-4000:]
            self.data += more
        return found

    def wait_for_line(self, pattern):
        return self.wait_for(
            lambda: next((one for one in self.printed.events() if re.search(pattern, one)), None)
        )

    def signal_task(self, number=signal.SIGUSR1):
        os.kill(int(self.wait_for_line(r"^case \w+ in process").split()[-1]), number)

    def finish(self):
        self.data += self.process.stdout.read()
        self.process.wait()
        return self

    def kill_all(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            for one in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    one.kill()


@contextmanager
def start(command, env):
    with subprocess.Popen(
        command, env=env, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        task = RunningTask(process)
        try:
            yield task
        finally:
            if process.poll() is None:
                task.kill_all()


def name_command(*names, module=CASES, python=sys.executable):
    return [python, "-m", "tests.plugin.stacks.parent", module, *names]


def start_cases(*names, module=CASES, python=sys.executable, **env):
    """Run cases without Airflow."""
    paths = os.pathsep.join(str(ROOT / one) for one in ("airflow_plugin", "collector"))
    command = name_command(*names, module=module, python=python)
    return start(command, {**os.environ, "PYTHONPATH": paths, **env})


def start_pod(airflow, command, *names, **env):
    """Run one of the KubernetesExecutor's pod commands."""
    env = {"AIRFLOW_IS_K8S_EXECUTOR_POD": "True", "STACK_CASES": " ".join(names), **env}
    return start(command, {**airflow.env, **env})


def check_hangs(task):
    """Check what the log says of each of `HANGS`, and release the task from it."""
    address = task.wait_for_line("^asking").split()[1]
    place = r"\(stack_cases\.py:\d+\)"
    expected = {
        "on_socket": rf"Idle in `on_socket` {place}, waiting on {address}\.\n",
        "on_lock": rf"(?s)Idle in `on_lock` {place}, waiting on a lock\..*thread:\n  in_other_thr",
        "on_sleep": rf"Idle in `on_sleep` {place}, sleeping\.",
        "on_child": rf"Idle in `on_child` {place}, waiting on the child process `sleep`\. The st",
        "on_cpu": rf"Busy in `on_cpu` {place}\.",
        "holding_gil": rf"Idle in `holding_gil` {place}",
    }
    for name in HANGS:
        assert task.wait_for_line(expected[name]).startswith("No output for ")
        task.signal_task()
    assert b"canary-in-a-local" not in task.data
    assert b"600.123" not in task.data


def disturb(*names, python=sys.executable, seconds=0.1):
    """Run cases of `disturbances` while their parent asks for stacks as often as it can."""
    env = {"STRESS_SECONDS": str(seconds), "ASKS_ALWAYS": "1"}
    module = "tests.plugin.stacks.disturbances"
    with start_cases(*names, module=module, python=python, **env) as task:
        *lines, end = task.finish().printed.records()
    said = [one["event"] for one in lines]
    assert (end["event"], [line.split()[0] for line in said]) == ("exit 0", [*names]), said
    return said, end
