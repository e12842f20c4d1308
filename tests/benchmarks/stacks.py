"""What sampling a task's stack costs, how true it is, and whether a task can tell.

make bench-stacks ARGS="cost accuracy stress"
make bench-stacks ARGS="stress --python /path/to/python3.13 --seconds 60"
sudo make bench-stacks ARGS="oom --airflow 2.11"   # it creates a cgroup v1 beneath its own
"""

import argparse
import json
import os
import select
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from podlight_airflow.stacks.gil import read_counters
from tests.plugin.stacks.disturbances import CASES
from tests.plugin.stacks.running import ROOT, disturb, start_cases, start_pod
from tests.support.airflow import run_airflow

SHAPES = {
    "grow_slowly": "grow_slowly",
    "allocate_at_once": "allocate_at_once",
    "grow_in_numpy": "grow_in_numpy",
    "grow_in_child": "grow_in_child",
    "grow_in_thread": "parse_pages",
}
LIMIT_BYTES = 800 << 20
DAGS = ROOT / "tests/plugin/dags"


def measure_cost(options):
    """Count the CPU of the two threads that sampling adds, as the kernel does."""

    def read_added(task):
        parent = psutil.Process(task.process.pid)
        return sum(
            counters.cpu_seconds
            for process in (parent, *parent.children())
            for thread, counters in read_counters(process.pid).items()
            if thread != process.pid
        )

    for case, wait, seconds in (("on_cpu", 0, 1), ("on_cpu", 0, 30), ("on_sleep", 30, 30)):
        with start_cases(case, python=options.python) as task, limit_memory(task, optional=True):
            task.wait_for_line("^case")
            time.sleep(wait)
            before = read_added(task) if wait else 0
            time.sleep(seconds)
            used = read_added(task) - before
        print(f"{case} from {wait} s to {wait + seconds} s: {used / seconds * 1000:.2f} millicores")


def measure_accuracy(options):
    for seed, step in enumerate((1, 0.3, 0.1, 0.03, 0.01)):
        env = {"MIX_SEED": str(seed), "MIX_STEP": str(step), "MIX_SECONDS": "30"}
        with start_cases("mix", python=options.python, **env) as task:
            truth = json.loads(task.wait_for_line("^truth").partition(" ")[2])
            profile = task.finish().profiles[-1]
        found = {one.function: one.seconds / profile.seconds for one in profile.functions}
        errors = {
            name: round(100 * (found.get(name, 0) - seconds / sum(truth.values())), 1)
            for name, seconds in truth.items()
        }
        print(f"steps of {step} s: worst {max(map(abs, errors.values()))} points, {errors}")


def stress(options):
    for case in (*CASES, *["uses_gevent"] * (options.python != sys.executable)):
        said, end = disturb(case, python=options.python, seconds=options.seconds)
        print(f"{said[0]}, with {end['dumps']} dumps", flush=True)


@contextmanager
def limit_memory(task, optional=False):
    """Put the parent in a new cgroup, and give its folder."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next((line.split(":")[2] for line in lines if ":memory:" in line), "/none")
    folder = Path(f"/sys/fs/cgroup/memory{own}/stacks-{task.process.pid}")
    if optional and not os.access(folder.parent, os.W_OK):
        print("without a memory limit, which needs root and cgroup v1")
        yield None
        return
    folder.mkdir()
    try:
        (folder / "memory.limit_in_bytes").write_text(str(LIMIT_BYTES))
        (folder / "memory.swappiness").write_text("0")
        (folder / "cgroup.procs").write_text(str(task.process.pid))
        yield folder
    finally:
        task.kill_all()
        while (folder / "cgroup.procs").read_text():
            time.sleep(0.05)
        folder.rmdir()


def read_until_oom(task, folder):
    """Keep only what was printed before the kernel's kill, as if that had killed everything."""
    event, control = os.eventfd(0), os.open(folder / "memory.oom_control", os.O_RDONLY)
    (folder / "cgroup.event_control").write_text(f"{event} {control}")
    while event not in select.select([event, task.process.stdout], [], [])[0]:
        more = task.process.stdout.read1()
        assert more, task.data.decode()[-3000:]
        task.data += more
    os.close(event)
    os.close(control)


def provoke_oom_kills(options):
    shapes = [shape for shape in options.shapes for _ in range(options.rounds)]
    with (
        tempfile.TemporaryDirectory() as home,
        run_airflow(Path(home), DAGS, options.airflow, {"PYTHONPATH": str(DAGS)}) as airflow,
    ):
        # The other Airflows have this environment's Python, and no NumPy.
        (packages := Path(home, "site-packages")).mkdir()
        airflow.env["PYTHONPATH"] = f"{DAGS}:{packages}"
        for folder in Path(sysconfig.get_path("platlib")).glob("numpy*"):
            (packages / folder.name).symlink_to(folder)
        commands = airflow.queue("stacks", [("cases", f"run{at}") for at in range(len(shapes))])
        for shape, command in zip(shapes, commands, strict=True):
            with start_pod(airflow, command, "rest", shape) as task, limit_memory(task) as folder:
                read_until_oom(task, folder)
            last = task.stacks[-1] if task.stacks else None
            named = last and last.threads and last.threads[0].frames[0].function
            print("right" if named == SHAPES[shape] else "WRONG", shape, f"in {named}")


PARTS = {
    "cost": measure_cost,
    "accuracy": measure_accuracy,
    "stress": stress,
    "oom": provoke_oom_kills,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cost", "accuracy", "stress"])
    parser.add_argument("--python", default=sys.executable, help="one with msgspec and gevent")
    parser.add_argument("--seconds", type=float, default=20, help="for each case of `stress`")
    parser.add_argument("--airflow", help="a version that `make test-airflows` has installed")
    parser.add_argument("--rounds", type=int, default=1, help="for each shape of `oom`")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments)
