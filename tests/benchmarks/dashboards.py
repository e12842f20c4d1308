"""Each dashboard query and alert rule on a real Prometheus, with 5,000 tasks and a day of data.

The series are invented from the metrics' definitions, and arrive by remote write. Any that a query
reads over time for all tasks has a sample every 30 s all day. So have the selected task's, and
all that belong to no task. The rest have that for the last hour, and one in ten minutes before.
"""

import itertools
import random
import re
import struct
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import get_args

import cramjam
import urllib3

from podlight.model.cause import CauseKind
from podlight.model.metrics.catalog import list_metrics
from podlight.model.timeline import PhaseName
from podlight.stores.protobuf import encode_field, encode_varint
from podlight_dashboards.rules import AlertValues, list_rules
from tests.dashboards.shipped import DASHBOARDS, Viewer, list_queries, list_variables
from tests.servers.process import run_server, tool
from tests.support.waiting import free_port, wait_for

HOURS, INSTALLS, DAGS, TASKS, NODES = 24, 5, 100, 10, 50
FIRST = {
    "cluster": "prod",
    "install": "i0",
    "dag_id": "d0",
    "task_id": "t0",
    "database": "metadata",
}
VALUES = {
    "install": [f"i{n}" for n in range(INSTALLS)],
    "dag_id": [f"d{n}" for n in range(DAGS)],
    "task_id": [f"t{n}" for n in range(TASKS)],
    "cause": get_args(CauseKind),
    "phase": get_args(PhaseName),
    "stage": ("waiting", "overhead", "execution"),
    "part": ("used", "idle", "startup", "failed", "components"),
    "component": ("task", "scheduler", "triggerer", "api-server"),
    "reason": ("spool_full", "refused", "damaged"),
    "state": ("success", "failed"),
    "kind": ("catchup",),
    "database": ("metadata",),
}
OTHERWISE = {
    "podlight_pods": {"phase": ("Pending", "Running")},
    "podlight_agent_problem": {"cause": ("kubernetes", "inotify", "disk")},
    "podlight_database_held_connections": {"component": ("task",), "dag_id": VALUES["dag_id"][:5]},
    # A tenth of the tasks run at any time.
    "podlight_task_running": {"task_id": ("t0",)},
    "podlight_task_running_seconds": {"task_id": ("t0",)},
}
READ_OVER_TIME = {
    name
    for query in list_queries("prometheus")
    if list_variables(query.board)["task_id"]["multi"]
    for name in re.findall(r"(podlight_\w+)\{[^}]*\}\[", query.target["expr"])
}


def list_series():
    """Each one's encoded labels, its kind, and whether it is dense all day."""
    for metric in list_metrics().values():
        known = VALUES | OTHERWISE.get(metric.name, {})
        axes = {name: known.get(name, ("x",)) for name in metric.labels} | {"cluster": ("prod",)}
        if metric.name.startswith("podlight_agent_"):
            axes["node"] = [f"n{n}" for n in range(NODES)]
        if metric.buckets:
            axes["le"] = [*map(str, map(float, metric.buckets)), "+Inf"]
        axes["__name__"] = (metric.name + "_bucket" * bool(metric.buckets),)
        for values in itertools.product(*axes.values()):
            labels = dict(zip(axes, values, strict=True))
            selected = all(labels.get(name) == FIRST[name] for name in ("dag_id", "task_id"))
            dense = "task_id" not in labels or metric.name in READ_OVER_TIME or selected
            pairs = (
                encode_field(1, k.encode()) + encode_field(2, v.encode())
                for k, v in sorted(labels.items())
            )
            yield b"".join(encode_field(1, pair) for pair in pairs), metric.kind != "gauge", dense


@cache
def encode_hour(start, hour, rising, period, step):
    """An hour of a series that changes every *period* seconds."""
    samples = []
    for at in range(hour * 3600 + step, (hour + 1) * 3600 + 1, step):
        runs = at // period
        value = runs * 1.37 if rising else random.Random(runs + period).uniform(1, 1e3)
        samples.append(
            b"\x09" + struct.pack("<d", value) + b"\x10" + encode_varint((start + at) * 1000)
        )
    return b"".join(encode_field(2, sample) for sample in samples)


def load(url, start):
    series, chance = list(list_series()), random.Random(1)
    periods = [chance.choice((60, 300, 3600, 3600, 43200)) for _ in series]
    for hour in range(HOURS):
        encoded = (
            encode_field(
                1,
                labels
                + encode_hour(
                    start, hour, rising, period, 30 if dense or hour == HOURS - 1 else 600
                ),
            )
            for (labels, rising, dense), period in zip(series, periods, strict=True)
        )
        while body := b"".join(itertools.islice(encoded, 2000)):
            packed = bytes(cramjam.snappy.compress_raw(body))
            reply = urllib3.request("POST", f"{url}/api/v1/write", body=packed, timeout=300)
            assert reply.status == 204, reply.data
    print(f"{len(series):,} series, of which {sum(one[2] for one in series):,} are dense all day")


def read_cpu(url):
    text = urllib3.request("GET", f"{url}/metrics", timeout=60).data.decode()
    return float(re.search(r"^process_cpu_seconds_total (.*)", text, re.MULTILINE)[1])


def is_idle(url):
    before = read_cpu(url)
    time.sleep(5)
    return read_cpu(url) - before < 0.1


def measure(url, name, ask, *arguments):
    """The best of three, as Prometheus also compacts and collects garbage. It caches no result."""

    def once():
        cpu, began = read_cpu(url), time.perf_counter()
        found = ask(*arguments)
        return read_cpu(url) - cpu, time.perf_counter() - began, len(found), name

    return min(once() for _ in range(3))


def show(title, results):
    cpu, seconds, sizes, _ = zip(*results, strict=True)
    print(f"\n{len(results)} {title}, {sizes.count(0)} of them empty: ", end="")
    print(f"{sum(seconds):.1f} s and {sum(cpu):.1f} CPU-s in all. The slowest:")
    for row in sorted(results, reverse=True)[:10]:
        print("{:6.2f} CPU-s {:6.2f} s {:5} series  {}".format(*row))


def time_queries(url, end):
    # The range begins just inside the data, as it does in any Prometheus but a new one.
    viewer = Viewer(url, end, HOURS * 3600 - 60, FIRST)
    panels = [
        measure(
            url,
            str(query),
            viewer.run,
            query,
            HOURS * 3600 // query.panel.get("maxDataPoints", 500),
        )
        for query in list_queries("prometheus")
    ]
    show("panel queries", panels)
    variables = [
        measure(url, f"{board} / {name}", viewer.list_options, board, name)
        for board in DASHBOARDS
        for name, variable in list_variables(board).items()
        if variable["type"] == "query"
    ]
    show("variable queries", variables)
    show(
        "rules",
        [
            measure(url, one["alert"], viewer.evaluate, one["expr"])
            for one in list_rules(AlertValues())
        ],
    )


def main():
    address, end = f"127.0.0.1:{free_port()}", int(time.time()) // 3600 * 3600
    url = f"http://{address}"
    options = [
        "--config.file=empty.yml",
        "--storage.tsdb.path=data",
        "--web.enable-remote-write-receiver",
    ]
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "empty.yml").touch()
        command = [tool("prometheus"), *options, f"--web.listen-address={address}"]
        with run_server(command, f"{url}/-/ready", Path(name)):
            load(url, end - HOURS * 3600)
            wait_for(lambda: is_idle(url), "compaction", 900)
            time_queries(url, end)


if __name__ == "__main__":
    main()
