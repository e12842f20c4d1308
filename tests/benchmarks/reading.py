"""The CPU time of a real Airflow API server for one long log: from each store, and from its file.

The requests are the log page's own: the whole log as NDJSON, compressed. Each log is viewed, and
then refreshed, and every line is checked. Airflow's own FileTaskHandler reads the same lines
in a server that has Podlight switched off. Loki and Splunk are the stand-ins, whose own work is not
counted.
"""

import argparse
import gc
import random
import re
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
import psutil
import urllib3
from msgspec.structs import replace

from podlight.model.attempt import AttemptId
from podlight.model.log_format import format_json
from podlight.stores.records import to_datetime
from tests.stores.sample import KINDS, SECOND, START, make_origin, open_store, write
from tests.support.airflow import run_airflow

STEP = 50_000
DAG = """
from airflow.sdk import DAG, task

with DAG("etl", schedule=None):
    for name in {names}:
        task(lambda: None, task_id=name)()
"""


def make_lines(count, task_id, ti_id):
    """As the plugin prints them: mostly `print`, and some from a logger, with fields."""
    dice = random.Random(1)
    context = {"dag_id": "etl", "task_id": task_id, "run_id": "r", "map_index": -1}
    context |= {"try_number": 1, "ti_id": ti_id, "trace_id": "4b" * 16, "span_id": "f0" * 8}
    for number in range(count):
        event = f"line {number}: copied {dice.randrange(10**6)} rows of {dice.getrandbits(64):x}"
        record = {"timestamp": to_datetime(START + number * STEP), "level": "info", "event": event}
        if dice.random() < 0.7:
            record["logger"] = "task.stdout"
        else:
            record |= {"logger": "etl", "filename": "etl.py", "lineno": 41, "rows": number}
        yield format_json(record, context).decode()


def finish_tasks(airflow, count):
    """Record that each task has succeeded, and return the ids of their instances."""
    airflow.call("POST", "dags/etl/dagRuns", {"dag_run_id": "r", "logical_date": None})
    dates = [f"{to_datetime(at):%Y-%m-%d %H:%M:%S.%f}" for at in (START, START + count * STEP)]
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database, database:
        database.execute(
            "update task_instance set state='success', try_number=1, start_date=?, end_date=?",
            dates,
        )
    rows = airflow.call("GET", "dags/etl/dagRuns/r/taskInstances")["task_instances"]
    return {row["task_id"]: row["id"] for row in rows}


def view(airflow, task_id, count):
    """Return the server's CPU seconds for one request."""

    def read_cpu():
        (server,) = (one for one in psutil.Process().children() if "api" in str(one.cmdline()))
        return sum(sum(one.cpu_times()[:2]) for one in (server, *server.children(recursive=True)))

    url = f"{airflow.url}/api/v2/dags/etl/dagRuns/r/taskInstances/{task_id}/logs/1"
    token = urllib3.request("GET", f"{airflow.url}/auth/token", timeout=60).json()["access_token"]
    headers = {"Accept": "application/x-ndjson", "Accept-Encoding": "gzip"}
    headers["Authorization"] = f"Bearer {token}"
    before, text = read_cpu(), b"slow to answer"
    while b"slow to answer" in text:  # A stand-in can be. The page would ask again.
        text = urllib3.request("GET", url, headers=headers, timeout=600).data
    spent = read_cpu() - before
    assert list(map(int, re.findall(rb'"line (\d+):', text))) == list(range(count)), text[:1000]
    return spent


def measure(airflow, task_id, count):
    """Return the CPU seconds of the first view, and of a refresh."""
    view(airflow, "empty", 0)
    return view(airflow, task_id, count), view(airflow, task_id, count)


def write_log(store, task_id, ti_id, count):
    origin = make_origin(AttemptId("etl", task_id, "r", -1, 1))
    write(store, list(make_lines(count, task_id, ti_id)), step=STEP, origin=origin)
    ending = '{"level":"info","event":"Log complete: all lines."}'
    origin = make_origin(origin.attempt, component="exporter")
    write(store, [ending], start=START + count * STEP + SECOND, origin=origin)


def restart_with_podlight(airflow, stores):
    config = airflow.home / "podlight.yaml"
    config.write_bytes(msgspec.json.encode({"install": "airflow", **stores}))
    airflow.stop_component("api-server")
    airflow.env |= {"PODLIGHT_ENABLED": "true", "PODLIGHT_CONFIG": str(config)}
    airflow.start("api-server")
    airflow.wait_until_serving()


def main(count, kinds, folder):
    gc.disable()  # It would walk the stand-ins' lines again and again.
    dags = folder / "dags"
    dags.mkdir()
    (dags / "etl.py").write_text(DAG.format(names=["empty", "file", *KINDS]))
    with ExitStack() as stack:
        airflow = stack.enter_context(run_airflow(folder, dags, env={"PODLIGHT_ENABLED": "false"}))
        ids = finish_tasks(airflow, count)
        file = airflow.home / "logs/dag_id=etl/run_id=r/task_id=file/attempt=1.log"
        file.parent.mkdir(parents=True)
        file.write_text("".join(f"{line}\n" for line in make_lines(count, "file", ids["file"])))
        own = measure(airflow, "file", count)
        print(f"{count:,} lines of {file.stat().st_size // count} bytes")
        print(f"{'':16}{'first view':>17}{'refresh':>18}   CPU-s, and as a share of Airflow's")
        print(f"{'FileTaskHandler':16}", *(f"{one:9.2f}{'':8}" for one in own), flush=True)

        opened = {kind: stack.enter_context(open_store(kind, folder)) for kind in kinds}
        stores = {kind: store for kind, (store, _) in opened.items()}
        if splunk := stores.get("splunk"):
            # The stand-in is slow enough without the chart's field names.
            read = replace(splunk.read, timeout_seconds=600)
            stores["splunk"] = replace(splunk, field_names=(), read=read)
        restart_with_podlight(airflow, stores)
        for kind, (_, server) in opened.items():
            write_log(stores[kind], kind, ids[kind], count)
            ours = zip(measure(airflow, kind, count), own, strict=True)
            print(f"{kind:16}", *(f"{a:9.2f} {a / b:6.2f}x" for a, b in ours), flush=True)
            if server:
                server.entries = []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=500_000)
    parser.add_argument("--stores", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.lines, arguments.stores, Path(scratch))
