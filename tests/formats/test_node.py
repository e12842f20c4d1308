"""The console records and the node's files in `released`, which 457f3ec wrote, open whole.

`node.tar.gz` is what its agent left when it was killed while Loki, Splunk and the exporter were
down: two pods' logs, the spool, the checkpoint and the local store. It had read `console.txt` up
to the first piece of the last long line.
"""

import json
import tarfile
import time
from pathlib import Path

import pytest

from podlight.config.stores import Local
from podlight.model.facts.task import Ended, Started
from tests.stores.sample import read
from tests.support.facts import NOON
from tests.support.node import WORKER, PodLog, attempt
from tests.support.waiting import wait_for

RELEASED = Path(__file__).with_name("released")
RECORDS = (RELEASED / "console.txt").read_bytes().splitlines()
WRITTEN_AT = int(NOON) * 10**9
LINES = {
    "load": ["one", 'two "é"'],
    **{
        name: [f'{{"event": "{name} says é"}}', f"{name} {'long ' * 1000}end"]
        for name in ("first", "second")
    },
}


@pytest.fixture
def killed_node(node):
    with tarfile.open(RELEASED / "node.tar.gz") as archive:
        archive.extractall(node.folder, filter="data")
    return node


def read_local(node, task):
    store = Local(path=str(node.folder / "store"))
    return read(store, attempt(task), WRITTEN_AT, time.time_ns())


def test_an_old_plugins_records_give_their_lines_and_facts(node, loki):
    node.pod("worker", WORKER).print(*RECORDS)
    node.start(loki={"url": loki.url})
    for task, state in (("first", "success"), ("second", "failed")):
        assert node.facts.delivered(attempt(task)).lines == 2
        assert loki.lines(task_id=task) == LINES[task]
        assert [fact.body.state for fact in node.facts.of(Ended, attempt(task))] == [state]


def test_the_local_store_keeps_its_lines(killed_node):
    for task in ("load", "first"):
        assert read_local(killed_node, task) == LINES[task]


def test_the_spool_is_delivered_and_each_log_goes_on_where_it_stopped(killed_node, loki, splunk):
    node = killed_node
    loki.max_age = time.time_ns()
    pods = json.loads((RELEASED / "pods.json").read_text())
    task, worker = (PodLog(node.logs_dir, pod) for pod in pods)
    for pod in pods:
        node.api.put(pod)
    task.print("three", nanos=WRITTEN_AT + 10**9)
    worker.print(*RECORDS[-2:], nanos=WRITTEN_AT + 10**9)
    node.finish(task)
    agent = node.start(
        loki={"url": loki.url},
        splunk={"url": splunk.url, "token": splunk.token},
        local={"path": str(node.folder / "store")},
    )
    for name, lines in (LINES | {"load": [*LINES["load"], "three"]}).items():
        shipped = node.facts.delivered(attempt(name))
        assert (shipped.lines, shipped.lost, shipped.gap) == (len(lines), {}, False)
        assert loki.lines(task_id=name) == splunk.lines(task_id=name) == lines
        assert read_local(node, name) == lines
        assert len(wait_for(lambda name=name: node.facts.of(Started, attempt(name)))) == 1
    assert (loki.duplicates, agent.metric("lines_lost_total")) == (0, 0)
