"""As many real task pods as fit: Podlight's figures for each, beside independent readings.

Each of as many one-task DAGs opens a database connection and waits on it until all have started.
The readings come from each process's own /proc files, from PostgreSQL and from this clock, none
of which Podlight uses for these figures. It runs inside the test cluster: `make bench-pods`.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from podlight.agent.usage.accumulator import REPORT_SECONDS
from tests.cluster.airflow_install import run_airflow
from tests.cluster.harness.layout import MAX_PODS, NODE_IP, POD_RANGE
from tests.cluster.kube import Kube
from tests.cluster.pods import watching
from tests.cluster.release import API_TOKEN, Release
from tests.servers.databases import run_postgres
from tests.servers.loki import Loki
from tests.support.waiting import wait_for

RESERVE_MIB = 3072
"""What is left free for the machine."""
FIRST_WAVE = 8
MOST = MAX_PODS - 10
INSTALL = "load"
TASK_PODS = "kubernetes_executor=True"
DAGS = """
import datetime, os
import psycopg2
from airflow import DAG
from airflow.decorators import task

@task
def hold():
    print("holding a connection")
    connection = psycopg2.connect(os.environ["HOLD_URL"])
    connection.cursor().execute("SELECT pg_advisory_lock_shared(1)")

for number in range(int(os.environ["HOLD_DAGS"])):
    with DAG(f"dag_{number}", schedule="@once", start_date=datetime.datetime(2025, 1, 1)):
        hold()
"""
_TICKS = os.sysconf("SC_CLK_TCK")


def read_processes():
    """By pod UID, each process's share of anonymous MiB, its CPU seconds and when it began."""
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    pods = defaultdict(list)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, TypeError):
            uid = re.search(r"/pod([0-9a-f-]{36})/", (process / "cgroup").read_text())[1]
            kib = re.search(r"Pss_Anon: +(\d+)", (process / "smaps_rollup").read_text())[1]
            name, _, rest = (process / "stat").read_text().rpartition(") ")
            fields = rest.split()
            if not name.endswith("(pause"):
                cpu, began = sum(map(int, fields[11:15])), int(fields[19])
                pods[uid].append((int(kib) / 1024, cpu / _TICKS, booted_at + began / _TICKS))
    return pods


def compare(kube, release, postgres, created_at):
    """For each figure, Podlight's value and the independent one, pod by pod."""
    attempts = release.ask(install=INSTALL, limit=1000)
    processes = read_processes()
    clients = postgres.execute(
        "SELECT host(client_addr), wait_event, extract(epoch FROM backend_start)::float"
        " FROM pg_stat_activity"
    )
    connections = Counter(address for address, _, _ in clients)
    held_at = {address: since for address, event, since in clients if event == "advisory"}
    by_dag = {one["attempt"][0]: one for one in attempts}
    rows = defaultdict(list)
    for pod in kube.pods(INSTALL, TASK_PODS):
        uid, address = pod["metadata"]["uid"], pod["status"]["podIP"]
        attempt = by_dag[pod["metadata"]["annotations"]["dag_id"]]
        used, began_at = attempt["used"], attempt["began_at"]
        memory, cpu, starts = zip(*processes[uid], strict=True)
        phases = {phase["name"]: phase["start"] for phase in attempt["timeline"]}
        for name, pair in {
            "memory, MiB": (used["memory_bytes"] / 2**20, sum(memory)),
            "CPU, s": (used["cpu_seconds"], sum(cpu)),
            "connections": (used["connections"], connections[address]),
            "created to running, s": (
                attempt["stays"][0]["started_at"] - began_at,
                min(starts) - created_at[uid],
            ),
            "created to task code, s": (
                phases["execution"] - began_at,
                held_at[address] - created_at[uid],
            ),
        }.items():
            rows[name].append(pair)
    return rows


def report(rows):
    print(f"{'':24}{'Podlight':>18}{'independent':>18}{'largest':>9}")
    print(f"{'per pod':24}", *["  median     most"] * 2, f"{'gap':>8}")
    for name, pairs in rows.items():
        figures = [
            pick(own) for own in zip(*pairs, strict=True) for pick in (statistics.median, max)
        ]
        gap = max(abs(one - other) for one, other in pairs)
        print(f"{name:24}", *(f"{figure:8.2f}" for figure in (*figures, gap)))


def report_own_use(release):
    processes = read_processes()
    for part in ("agent", "exporter"):
        memory, cpu, starts = zip(*processes[release.pod(part)["metadata"]["uid"]], strict=True)
        lived = time.time() - min(starts)
        print(f"The {part}: {sum(memory):.0f} MiB anonymous, {sum(cpu):.1f} s CPU in {lived:.0f} s")


def configure(postgres, database):
    server = f"postgres@{NODE_IP}:{postgres.port}"
    return {
        "HOLD_URL": f"postgresql://{server}/postgres",
        "HOLD_DAGS": str(MOST),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"postgresql+psycopg2://{server}/{database}",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "True",
        "AIRFLOW__CORE__PARALLELISM": str(MOST),
        "AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT": str(MOST),
        "AIRFLOW__KUBERNETES_EXECUTOR__WORKER_PODS_CREATION_BATCH_SIZE": str(MOST),
        "AIRFLOW__SCHEDULER__MAX_DAGRUNS_TO_CREATE_PER_LOOP": str(MOST),
        "AIRFLOW__SCHEDULER__MAX_DAGRUNS_PER_LOOP_TO_SCHEDULE": str(MOST),
        "AIRFLOW__SCHEDULER__MAX_TIS_PER_QUERY": str(MOST),
        "AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "1800",
        # So many pods boot slowly on a few cores, and none may be given up for that.
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "900",
        "AIRFLOW__CORE__DAG_FILE_PROCESSOR_TIMEOUT": "900",
        "AIRFLOW__EXECUTION_API__JWT_EXPIRATION_TIME": "3600",
        "AIRFLOW__SCHEDULER__JOB_HEARTBEAT_SEC": "30",
        "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "1800",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "1800",
        "AIRFLOW__SCHEDULER__SCHEDULER_ZOMBIE_TASK_THRESHOLD": "1800",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "600",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "30",
    }


def available_mib():
    return psutil.virtual_memory().available / 2**20


def start_tasks(postgres, database, count):
    """Unpause the first *count* DAGs, and wait until each one's task holds its connection."""

    def all_hold():
        time.sleep(2)
        assert available_mib() > RESERVE_MIB / 4, "the machine is running out of memory"
        failed = "SELECT dag_id FROM task_instance WHERE state = 'failed'"
        assert not (dags := postgres.execute(failed, database=database)), f"failed: {dags}"
        holding = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'"
        return postgres.execute(holding) == [(count,)]

    unpause = f"UPDATE dag SET is_paused = false WHERE substr(dag_id, 5)::int < {count}"
    postgres.execute(unpause, database=database)
    wait_for(all_hold, "every task to start", seconds=1500)


def fill_memory(postgres, database, most):
    """Start tasks until only the reserve is left, and return how many run.

    A small wave shows what a pod costs the machine. That is rough, so the next takes most of the
    room, and the last the rest.
    """
    before, count, wave = available_mib(), 0, FIRST_WAVE
    for share in (0.85, 1, 0):
        if (wave := min(wave, most - count)) <= 0:
            break
        began, count = time.time(), count + wave
        start_tasks(postgres, database, count)
        left = available_mib()
        each = (before - left) / count
        print(
            f"{wave} pods started in {time.time() - began:.0f} s. "
            f"Each of {count} takes {each:.0f} MiB of the machine, and {left:.0f} MiB are left."
        )
        wave = int(share * (left - RESERVE_MIB) / each)
    return count


def check_ends(release, loki, count):
    def count_ends():
        time.sleep(2)
        attempts = release.ask(install=INSTALL, limit=1000)
        if all(one["measured"] and one["log"]["state"] != "shipping" for one in attempts):
            return Counter((one["state"], one["log"]["state"]) for one in attempts)
        return None

    ends = wait_for(count_ends, "the ends", seconds=600)
    assert ends == {("success", "complete"): count}, ends
    own = [one for one in loki.find(component="task") if "holding a connection" in one.line]
    assert len(own) == len({one.fields["dag_id"] for one in own}) == count
    print(f"All {count} attempts succeeded, with their logs complete and their own line once.")


def main(most=MOST):
    tempfile.tempdir = "/run"  # PostgreSQL's user may have no way into the checkout.
    dags = Path(tempfile.mkdtemp(), "dags")
    dags.mkdir()
    (dags / "load.py").write_text(DAGS)
    pins = Path(os.environ["AIRFLOW_PINS"]).read_text()
    version = re.search(r"^apache-airflow==(\S+)", pins, re.M)[1]
    components = ["scheduler"] if version.startswith("2.") else ["api-server", "scheduler"]
    kube, created_at = Kube(), {}
    kube.create_namespace(INSTALL, security="privileged")

    with (
        Loki(host=NODE_IP) as loki,
        run_postgres(also_on=(NODE_IP, POD_RANGE), max_connections=4 * MOST) as postgres,
        postgres.connect() as gate,
        watching(
            INSTALL, TASK_PODS, lambda pod: created_at.setdefault(pod.metadata.uid, time.time())
        ),
    ):
        release = Release(kube, "podlight")
        release.create_secret("api", token=API_TOKEN)
        config = {
            "agent": {"sampling": {"database_ports": [postgres.port]}},
            "exporter": {"token_secret": "api"},
        }
        release.install(values={"loki": {"url": loki.url}, "config": config})
        gate.execute("SELECT pg_advisory_lock(1)")

        database = postgres.create_database()
        environment = configure(postgres, database)
        with run_airflow(kube, INSTALL, dags, environment, {name: {} for name in components}):
            beats = "SELECT 1 FROM job WHERE latest_heartbeat > start_date + interval '5 s'"
            wait_for(lambda: postgres.execute(beats, database=database), "the scheduler", 300)
            count = fill_memory(postgres, database, min(most, MOST))
            time.sleep(REPORT_SECONDS + 10)  # Until each pod has been reported as it now is.
            print(f"\n{count} task pods at once, Airflow {version}")
            report(compare(kube, release, postgres, created_at))
            gate.execute("SELECT pg_advisory_unlock(1)")
            check_ends(release, loki, count)
            report_own_use(release)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
