"""Runs cases in a sampled child process, as the plugin does but without Airflow's slow start.

python -m tests.plugin.stacks.parent MODULE CASE...
"""

import ctypes
import importlib
import itertools
import json
import os
import resource
import sys
import time
import traceback

from podlight.model.attempt import AttemptId
from podlight_airflow.console import AttemptConsole
from podlight_airflow.stacks import sampler
from podlight_airflow.stacks.buffer import DESCRIBE_WAIT, SAMPLE_NOW, FileReceiver
from podlight_airflow.stacks.monitor import TaskMonitor
from podlight_airflow.stacks.usage import CgroupMemory, list_processes

PR_SET_DUMPABLE = 4


class Log:
    """Stands in for `AttemptLog`, which needs Airflow's masker."""

    def __init__(self):
        self.console = AttemptConsole(AttemptId("dag", "task", "run", -1, 1), alone=False)
        self.records_written = 0

    def write(self, record):
        self.records_written += 1
        self.console.write_line(json.dumps(record).encode())


class ResidentMemory:
    """Stands in for a cgroup, which only root could create."""

    def __init__(self, pid):
        self.pid, self.limit = pid, int(os.environ["LIMIT_MIB"]) << 20

    def read(self):
        return sum(one.rss_bytes for one in list_processes(self.pid))

    def close(self):
        pass


class InsistentMonitor(TaskMonitor):
    """Asks for all that a monitor ever does, without a pause."""

    dumps = 0

    def _run(self):
        for request in itertools.cycle((SAMPLE_NOW, DESCRIBE_WAIT)):
            if self._stop.wait(0.002):
                return
            was_dump = self._stacks.is_dump
            self._stacks.refresh(request, urgent=True)
            self.dumps += self._stacks.is_dump and not was_dump


def run_child(cases, names, address):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # As Airflow 3.4 does.
    running = None if os.environ.get("UNSAMPLED") else sampler.StackSampler(address)
    print(flush=True)
    try:
        cases.run(*names)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    if running:
        running.close()
    os._exit(0)


def main(module, *names):
    cases, receiver, log = importlib.import_module(module), FileReceiver(), Log()
    if "LIMIT_MIB" in os.environ:
        CgroupMemory.find = ResidentMemory
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        os.dup2(writing, 1)
        os.dup2(writing, 2)
        run_child(cases, names, receiver.address)
    os.close(writing)
    lines = os.fdopen(reading)
    lines.readline()
    began, monitor = time.process_time(), None
    if received := receiver.receive(pid):
        silent_seconds = float(os.environ.get("PODLIGHT_PLUGIN__SILENT_SECONDS", 300))
        kind = InsistentMonitor if "ASKS_ALWAYS" in os.environ else TaskMonitor
        monitor = kind(*received, log, time.time(), silent_seconds)
    for line in lines:
        log.write({"event": line.rstrip()})
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if monitor:
        monitor.close(-code if code < 0 else None, timed_out=False, interrupted=False)
    cpu, dumps = time.process_time() - began, getattr(monitor, "dumps", 0)
    log.write({"event": f"exit {code}", "parent_cpu": cpu, "dumps": dumps})


if __name__ == "__main__":
    main(*sys.argv[1:])
