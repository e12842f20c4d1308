"""How long `podlight explain DAG` takes for a run of 10,000 attempts, start-up included.

Each DAG has three earlier runs of the same size, and its last is late. The figures are the least of
five: the time on the clock, and the command's own CPU time.
"""

import random
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import image
from tests.benchmarks.ledger import time_command
from tests.support.exporter import InProcessExporter, run_exporter
from tests.support.runs import RunFacts

ATTEMPTS = 10_000
RUNS = 4
LAYER = 100


def make_mapped(run_id, start, extra):
    tasks = {"list": "", "work": ("list", {"mapped_by": "work"}), "sum": "work"}
    run, pick = RunFacts(tasks, run_id, start, "mapped"), random.Random(start)
    at = run.task("list", 1)
    ends = [
        run.task(
            "work", at + index / 50, pick.uniform(5, 30) + extra * (index == 77), map_index=index
        )
        for index in range(ATTEMPTS - 2)
    ]
    run.task("sum", max(ends) + 1)
    return run


def make_layered(run_id, start, extra):
    """A hundred layers of a hundred tasks, each of which waits for three of the layer before."""
    shape, pick = random.Random(0), random.Random(start)
    upstream = [
        shape.sample(range(number // LAYER * LAYER)[-LAYER:], 3) if number >= LAYER else []
        for number in range(ATTEMPTS)
    ]
    tasks = {f"t{n}": " ".join(f"t{one}" for one in some) for n, some in enumerate(upstream)}
    run, ends = RunFacts(tasks, run_id, start, "layered"), []
    for number, some in enumerate(upstream):
        at = max((ends[one] for one in some), default=0) + 1
        ends.append(run.task(f"t{number}", at, pick.uniform(5, 30) + extra * (number == 5000)))
    return run


def fill(exporter):
    for number in range(RUNS):
        for make in (make_mapped, make_layered):
            start = exporter.now - (RUNS - number) * 86400
            exporter.merge(make(f"r{number}", start, 3000 * (number == RUNS - 1)))
            exporter.wait(5)
            exporter.run_jobs("runs")


def measure(dag, **env):
    clock, cpu, printed = zip(*(time_command(f"explain {dag}", env) for _ in range(5)), strict=True)
    assert "later than usual" in printed[0], printed[0]
    return f"{min(clock):.2f} s ({min(cpu):.2f} s of CPU)  {printed[0].splitlines()[0]}"


def main(folder):
    image.compile_source()
    with InProcessExporter(folder) as exporter:
        if not exporter.attempts():
            fill(exporter)
    for dag in ("mapped", "layered"):
        print(f"{dag:8} SQLite  ", measure(dag, PODLIGHT_STATE_DIR=str(folder)))
    with run_exporter(folder, state_dir=str(folder), exporter={"retention_days": 3650}) as exporter:
        for dag in ("mapped", "layered"):
            print(f"{dag:8} Exporter", measure(dag, PODLIGHT_EXPORTER__URL=exporter.url))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
