"""Many real task pods at once: Podlight's figures for each, beside independent readings.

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

from podlight.agent.usage.meter import REPORT_SECONDS
from tests.cluster.airflow_install import run_airflow
from tests.cluster.harness.layout import NODE_IP, POD_RANGE
from tests.cluster.kube import Kube, run
from tests.cluster.pods import watching
from tests.cluster.release import API_TOKEN, Release
from tests.servers.databases import run_postgres
from tests.servers.loki import Loki
from tests.support.waiting import wait_for

INSTALL = "load"
TASK_PODS = "kubernetes_executor=True"
DAGS = """
import datetime, os
import psycopg2
from airflow import DAG
from airflow.decorators import task

@task
def hold():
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
    print(f"\n{'per pod':24} {'Podlight':>9} {'independent':>12} {'largest gap':>12}")
    for name, pairs in rows.items():
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        gap = max(abs(one - other) for one, other in pairs)
        print(f"{name:24} {ours:9.2f} {theirs:12.2f} {gap:12.2f}")
    print("The first two columns are medians.")


def report_own_use(release):
    processes = read_processes()
    for part in ("agent", "exporter"):
        memory, cpu, starts = zip(*processes[release.pod(part)["metadata"]["uid"]], strict=True)
        lived = time.time() - min(starts)
        print(f"The {part}: {sum(memory):.0f} MiB anonymous, {sum(cpu):.1f} s CPU in {lived:.0f} s")


def open_to_pods(postgres):
    """The server listens on loopback. Give it the node's address and the usual port as well."""
    with Path(postgres.execute("SHOW hba_file")[0][0]).open("a") as rules:
        rules.write(f"host all all {POD_RANGE} trust\n")
    postgres.execute("SELECT pg_reload_conf()")
    match = f"-t nat -I PREROUTING -p tcp -d {NODE_IP} --dport 5432"
    run("iptables", *match.split(), "-j", "DNAT", "--to", f"127.0.0.1:{postgres.port}")
    return f"postgresql://postgres@{NODE_IP}:5432"


def configure(postgres, count):
    server = open_to_pods(postgres)
    url = f"{server}/{postgres.create_database()}"
    return {
        "HOLD_URL": f"{server}/postgres",
        "HOLD_DAGS": str(count),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url.replace("://", "+psycopg2://"),
        "AIRFLOW__CORE__PARALLELISM": str(count),
        # So many pods boot slowly on a few cores, and none may be given up for that.
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "900",
        "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "1800",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "1800",
        "AIRFLOW__SCHEDULER__SCHEDULER_ZOMBIE_TASK_THRESHOLD": "1800",
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "600",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "30",
    }


def main(count=40):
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
        run_postgres() as postgres,
        postgres.connect() as gate,
        watching(
            INSTALL, TASK_PODS, lambda pod: created_at.setdefault(pod.metadata.uid, time.time())
        ),
    ):
        release = Release(kube, "podlight")
        release.create_secret("api", token=API_TOKEN)
        config = {"exporter": {"token_secret": "api"}}
        release.install(values={"loki": {"url": loki.url}, "config": config})
        gate.execute("SELECT pg_advisory_lock(1)")

        def all_hold():
            time.sleep(2)
            query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'"
            return postgres.execute(query) == [(count,)]

        def all_closed():
            time.sleep(2)
            ends = Counter(
                (one["state"], one["log"]["state"]) if one["measured"] else None
                for one in release.ask(install=INSTALL, limit=1000)
            )
            waiting = any(not end or end[1] == "shipping" for end in ends)
            return None if waiting else ends

        environment = configure(postgres, count)
        with run_airflow(kube, INSTALL, dags, environment, {name: {} for name in components}):
            wait_for(all_hold, "every task to start", seconds=1500)
            time.sleep(REPORT_SECONDS + 10)  # Until each pod has been reported as it now is.
            print(f"{count} task pods at once, Airflow {version}")
            report(compare(kube, release, postgres, created_at))
            gate.execute("SELECT pg_advisory_unlock(1)")
            for (state, log), number in wait_for(all_closed, "the ends", seconds=600).items():
                print(f"{number} attempts ended as {state}, with their log {log}")
            report_own_use(release)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
