"""The CPU time of each command on a small ledger and store, beside a bare interpreter's.

So this is what a command costs before its input's size counts. The ledger has 200 attempts, and the
store 1,000 lines. The commands take turns, and each figure is the least of its runs.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from podlight.config.stores import Local
from tests.stores.sample import write
from tests.support.exporter import run_exporter
from tests.support.facts import PodFacts, make_attempt
from tests.support.waiting import wait_for

RUNS = 3
ATTEMPTS = 200
BARE = "python -c pass"
COMMANDS = [
    "--help",
    "attempts --help",
    "attempts",
    "explain etl load_7",
    "logs etl load",
    "report",
    "advise",
    "doctor exporter",
    "dashboards export dashboards",
]
REMOTE = ["attempts", "explain etl load_7", "report", "advise"]


def measure_cpu(command, env, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=env, cwd=folder, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def list_cases(exporter, folder):
    """By name, a command line and its environment, in which Python keeps bytecode."""
    ours = ("PODLIGHT_", "AIRFLOW", "PYTHONDONTWRITEBYTECODE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= {"PODLIGHT_CONFIG": str(exporter.config_file), "AIRFLOW_HOME": str(folder / "airflow")}
    remote = env | {"PODLIGHT_EXPORTER__URL": exporter.url}
    podlight = [sys.executable, "-m", "podlight"]
    return {
        BARE: ([sys.executable, "-c", "pass"], env),
        **{line: ([*podlight, *line.split()], env) for line in COMMANDS},
        **{f"{line}, by the API": ([*podlight, *line.split()], remote) for line in REMOTE},
        "doctor airflow": ([*podlight, "doctor", "airflow"], env),
        "Airflow's own `airflow version`": ([sys.executable, "-m", "airflow", "version"], env),
    }


def main(folder):
    store = folder / "logs"
    write(Local(path=str(store)), [f"line {number}" for number in range(1000)])
    with run_exporter(folder, local={"path": str(store)}, install="airflow") as exporter:
        for number in range(ATTEMPTS):
            story = PodFacts(make_attempt(f"load_{number}"), start=time.time() - 3600)
            assert exporter.send(story.whole().facts) == 204
        wait_for(lambda: exporter.metric("attempts_total") == ATTEMPTS, "the attempts to settle")
        cases = list_cases(exporter, folder)
        rounds = [
            {name: measure_cpu(*case, folder) for name, case in cases.items()} for _ in range(RUNS)
        ]
    least = {name: min(one[name] for one in rounds) for name in cases}
    print("CPU ms  x bare")
    for name, seconds in least.items():
        print(f"{seconds * 1000:6.0f}  {seconds / least[BARE]:6.1f}  {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
