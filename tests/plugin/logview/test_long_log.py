"""A real agent ships a log whose middle 3,000 lines share one timestamp, and a process views it."""

import gc
import json
import subprocess
import sys

import msgspec
import pytest

from tests.stores.sample import KINDS, START, open_store
from tests.support.node import Node, records
from tests.support.waiting import wait_for


def measure(kind, count, folder):
    """The figures of `long_log_viewer`, and how many lines its second view fetched."""
    gc.disable()  # It would walk the stand-in's lines again and again.
    try:
        return _measure(kind, count, folder)
    finally:
        gc.enable()


def _measure(kind, count, folder):
    with open_store(kind, folder) as (store, server), Node(folder / "node") as node:
        log = node.task("load")
        burst = range(count // 2, count // 2 + 3000)
        for first in range(0, count, 10_000):
            numbers = range(first, min(first + 10_000, count))
            times = (START + 100_000 * (burst[0] if one in burst else one) for one in numbers)
            log.write(b"".join(map(records, map(_format_line, numbers), times)))
        settings = msgspec.to_builtins(store)
        if kind == "splunk":
            settings["field_names"] = []  # The stand-in is slow enough without them.
            settings["read"]["timeout_seconds"] = 600
        agent = node.start(**{kind: settings})
        wait_for(lambda: agent.metric("lines_sent_total", store=kind) == count, "the agent", 600)
        agent.stop()
        viewer = [
            sys.executable,
            "-m",
            "tests.plugin.logview.long_log_viewer",
            json.dumps({kind: settings}),
        ]
        figures = json.loads(subprocess.check_output([*viewer, str(START)]))
        return {**figures, "fetched_again": server.served - count if server else None}


def _format_line(number):
    record = {"timestamp": "2027-01-02T12:00:00.000000Z", "level": "info", "event": str(number)}
    return msgspec.json.encode({**record, "logger": "task.stdout", "noise": hash(f"{number}.")})


@pytest.mark.servers  # It needs none, but is too long for `make test`.
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", KINDS)
def test_half_a_million_lines_come_back_in_order_in_flat_memory(kind, tmp_path):
    found = measure(kind, 500_000, tmp_path)
    assert found["in_order"] == [500_000, 500_000]
    assert found["growth_mib"] < 30  # The lines alone are over 50 MiB.
    assert kind == "local" or found["fetched_again"] < 1000
