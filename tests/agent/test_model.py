"""Random writes, rotations, deletions, crashes and faults on real files, against a model.

The model is a list of the lines that each pod printed. There are two stores and an exporter, whose
requests finish in any order, and a pod watch that reports late. Time is simulated, so a run takes
no sleep.
"""

import random
import time
from collections import defaultdict
from concurrent.futures import Future

import msgspec
import pytest

from podlight.agent.logs import log as log_module
from podlight.agent.node import LocalNode
from podlight.agent.pipeline import Pipeline
from podlight.agent.ship.exporter_link import FactsCodec
from podlight.agent.spool import checkpoint, spool
from podlight.agent.spool.queues import FACTS
from podlight.config.settings import Settings
from podlight.kube.pod import Pod
from podlight.kube.watch import Changed, Listed
from podlight.model.facts import Fact
from podlight.model.facts.shipping import Shipped
from podlight.model.metrics import agent as metrics
from podlight.stores.registry import open_codec
from podlight.stores.writing import Accepted, Retry, Stopped, TooLarge
from tests.servers.kube_api import make_task_pod
from tests.support.node import PodLog, attempt, framed, records

STORES = ("loki", "splunk")


class Simulation:
    """A node, its API, its stores and its exporter. It is also the agent's executor."""

    def __init__(self, folder, seed, watched):
        self.chance = random.Random(seed)
        self.folder = folder
        self.watched = watched
        (folder / "pods").mkdir()
        tree = {
            "kubernetes": watched and {"url": "http://unused"},
            "loki": {"url": "http://unused", "batch_bytes": 4000},
            "splunk": {"url": "http://unused", "batch_bytes": 20_000},
            "agent": {"logs_dir": str(folder / "pods"), "exporter_url": "http://unused"},
        }
        self.settings = msgspec.convert(tree, Settings)
        self.now = time.time()
        self.logs = {}
        self.exited = set()
        self.printed = defaultdict(list)
        self.stored = {store: defaultdict(list) for store in STORES}
        self.may_repeat = {store: set() for store in STORES}
        self.exposed = set()
        """Pods that lost a file while no agent could have spooled it."""
        self.reports = {}
        self.faulty = True
        self.requests = []
        self.overtaken = 0
        self.last_taken = {}
        self.events = []
        self.node = None

    def start(self):
        self.node = LocalNode(self.settings, self.folder, lambda: None, lambda now: now)
        self.node.update(self.now, True)
        connect = lambda queue: SimulatedWriter(self, queue)  # noqa: E731
        self.pipeline = Pipeline(self.settings, self.folder, "boot", self.node, connect, self.now)
        self.events = []
        for log in self.logs.values():
            self.report_pod(log)
        if self.watched:
            self.node.watch.healthy = True
            self.events.append(Listed({log.pod["metadata"]["uid"] for log in self.logs.values()}))

    def crash(self):
        assert not any(n for metric, _, n in self.node.samples() if metric is metrics.ERRORS)
        for log in self.node.logs:
            if log.tailer.holds_deleted() or log.tailer.gone:
                self.exposed.add(log.id.pod)
            log.tailer.close()
        while self.requests and self.chance.random() < 0.5:
            self.finish_request()  # It reaches the store all the same.
        for queue, worker in self.pipeline.stores.workers.items():
            if worker.busy and queue != FACTS:
                self.may_repeat[queue.store].update(self.last_taken.get(queue.store, ()))
        self.node.logs.discovery.inotify.close()
        self.node, self.requests = None, []

    def step(self, seconds):
        self.now += seconds
        if self.node:
            while self.events and self.chance.random() < 0.3:
                self.node.post(self.events.pop(0))
            while self.requests and self.chance.random() < 0.6:
                self.finish_request()
            self.node.update(self.now, True)
            self.pipeline.step(self.now, self, lambda _: None)

    def submit(self, function, *arguments):
        self.requests.append((future := Future(), function, arguments))
        return future

    def finish_request(self):
        at = self.chance.randrange(len(self.requests))
        self.overtaken += at
        future, function, arguments = self.requests.pop(at)
        future.set_result(function(*arguments))

    def report_pod(self, log, deleted=False):
        if self.watched:
            self.events.append(Changed(msgspec.convert(log.pod, Pod), deleted))

    def print(self):
        name = f"pod-{self.chance.randrange(4) + len(self.printed) // 2}"
        if name not in self.printed:
            self.logs[name] = PodLog(self.folder / "pods", make_task_pod(name, attempt(name)))
            self.logs[name].print(framed("hello", attempt(name), ""), nanos=int(self.now * 1e9))
            self.report_pod(self.logs[name])
        elif name not in self.logs or name in self.exited:
            return
        start = len(self.printed[name])
        sizes = [self.chance.choice([0, 0, 0, 300]) for _ in range(self.chance.choice([1, 3, 40]))]
        lines = [f"{name} {start + at} {'é' * size}" for at, size in enumerate(sizes)]
        self.printed[name] += lines
        data = b"".join(records(line, int(self.now * 1e9)) for line in lines)
        cut = self.chance.randrange(len(data))
        self.logs[name].write(data[:cut])
        self.step(0.01)
        self.logs[name].write(data[cut:])

    def exit(self):
        if self.logs:
            self.exited.add(name := self.chance.choice(sorted(self.logs)))
            self.logs[name].pod["status"]["phase"] = "Succeeded"
            self.report_pod(self.logs[name])

    def remove_files(self, action):
        if self.logs:
            name = self.chance.choice(sorted(self.logs))
            self.step(0)
            if not self.node:
                self.exposed.add(name)
            action(name)

    def rotate(self, name):
        if self.logs[name].path.stat().st_size:
            self.logs[name].rotate(keep=3)

    def delete(self, name):
        self.report_pod(self.logs[name], deleted=True)
        self.logs.pop(name).delete()


class SimulatedWriter:
    def __init__(self, world, queue):
        self.world = world
        self.store = queue.store
        self.facts = queue == FACTS
        self.codec = FactsCodec() if self.facts else open_codec(world.settings.stores()[self.store])

    def close(self):
        pass

    def send(self, body, lines):
        world, texts = self.world, self.codec.decode(body)[1]
        roll = world.chance.random() if world.faulty else 1
        if self.facts:
            if roll < 0.1:
                return Retry("server_error", "down")
            for fact in (msgspec.json.decode(text, type=Fact) for text in texts):
                if isinstance(fact.body, Shipped):
                    self.take_report(fact.pod.name, fact.body)
            return Accepted()
        taken = lines if roll > 0.2 else world.chance.randrange(lines) * (roll < 0.05)
        world.last_taken[self.store] = kept = [text.decode() for text in texts[:taken]]
        for text in kept:
            world.stored[self.store][text.split()[0]].append(text)
        if roll < 0.05:
            return Stopped(taken, False, "index")
        if roll < 0.07 and lines > 1:
            return TooLarge("size")
        if roll < 0.2:
            return Retry("server_error", "down")
        if roll < 0.25:
            world.may_repeat[self.store].update(kept)
            return Retry("unreachable", "timed out")
        return Accepted()

    def take_report(self, name, shipped):
        self.world.reports[name] = shipped
        if shipped.delivered and not shipped.gap:
            for stored in self.world.stored.values():
                assert set(stored[name]) == set(self.world.printed[name]), "complete too early"


@pytest.mark.parametrize("seed", range(30))
def test_every_line_reaches_both_stores_in_order_unless_deleted_while_no_agent_held_it(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(log_module, "CHUNK_BYTES", 5000)
    for module in (checkpoint, spool):
        monkeypatch.setattr(module, "flush", lambda path: False)  # No power cut is simulated.
    world = Simulation(tmp_path, seed, watched=seed % 3 > 0)
    world.start()
    actions = {
        world.print: 25,
        lambda: world.step(world.chance.choice([0.001, 0.5])): 60,
        lambda: world.remove_files(world.rotate): 8,
        lambda: world.remove_files(world.delete): 1,
        world.exit: 1,
        lambda: world.crash() if world.node else None: 2,
        lambda: None if world.node else world.start(): 10,
    }
    for action in world.chance.choices(list(actions), list(actions.values()), k=400):
        action()

    world.faulty = False
    if not world.node:
        world.start()
    for name in list(world.logs):
        world.delete(name)
    while list(world.node.logs) or not world.pipeline.has_nothing_to_send():
        world.step(0.5)
        assert world.now < time.time() + 5000
    world.crash()

    assert len(world.printed) > 3
    assert world.overtaken > 5
    for name, printed in world.printed.items():
        report = world.reports.get(name)
        if name not in world.exposed:
            assert (report.delivered, report.gap, report.lines) == (True, False, len(printed))
        for store in STORES:
            stored = world.stored[store][name]
            first_copies = list(dict.fromkeys(stored))
            assert {line for line in stored if stored.count(line) > 1} <= world.may_repeat[store]
            if report and not report.gap:
                assert first_copies == printed
            assert first_copies == [line for line in printed if line in set(stored)]
