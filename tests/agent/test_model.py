"""Random writes, rotations, deletions, crashes and store faults on real files, against a model.

The model is a list of the lines that each pod printed. Time is simulated, so a run takes no sleep.
"""

import random
import time
from collections import defaultdict
from concurrent.futures import Future

import msgspec
import pytest

from podlight.agent.counters import Counters
from podlight.agent.logs import log as log_module
from podlight.agent.node import LocalNode
from podlight.agent.pipeline import Pipeline
from podlight.agent.ship.exporter_link import FactsCodec
from podlight.agent.spool import checkpoint, spool
from podlight.agent.spool.queues import FACTS
from podlight.config.settings import Settings
from podlight.model.facts import Fact
from podlight.model.facts.shipping import Shipped
from podlight.stores.registry import open_codec
from podlight.stores.writing import Accepted, Retry, Stopped, TooLarge
from tests.servers.kube_api import make_pod
from tests.support.node import PodLog, attempt, framed, records


class World:
    """A node, its store and its exporter. It is also the agent's executor and its senders."""

    def __init__(self, folder, seed):
        self.chance = random.Random(seed)
        self.folder = folder
        (folder / "pods").mkdir()
        tree = {
            "kubernetes": False,
            "loki": {"url": "http://unused", "batch_bytes": 4000},
            "agent": {"logs_dir": str(folder / "pods"), "exporter_url": "http://unused"},
        }
        self.settings = msgspec.convert(tree, Settings)
        self.now = time.time()
        self.logs = {}
        self.printed = defaultdict(list)
        self.stored = defaultdict(list)
        self.exposed = set()
        """Pods that lost a file while no agent could have spooled it."""
        self.may_repeat = set()
        self.reports = {}
        self.faulty = True
        self.requests = []
        self.node = None

    def start(self):
        self.node = LocalNode(self.settings, self.folder, Counters(), lambda: None)
        self.node.update(self.now, True)
        senders = lambda lane: Sender(self, lane)  # noqa: E731
        self.pipeline = Pipeline(
            self.settings,
            self.folder,
            "boot",
            self.node.roster,
            self.node.pods,
            Counters(),
            senders,
            self.now,
        )

    def crash(self):
        for log in self.node.roster:
            if log.tailer.holds_deleted() or log.tailer.gone:
                self.exposed.add(log.id.pod)
            log.tailer.close()
        for shipper in self.pipeline.shipping.workers.values():
            if shipper.busy and shipper.queue.id != FACTS:
                self.may_repeat.update(self.last_body)
        self.node.roster.discovery.inotify.close()
        self.node, self.requests = None, []

    def step(self, seconds):
        self.now += seconds
        if self.node:
            self.node.update(self.now, True)
            self.pipeline.step(self.now, self, lambda _: None)

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def print(self):
        name = f"pod-{self.chance.randrange(4) + len(self.printed) // 2}"
        if name not in self.printed:
            self.logs[name] = PodLog(self.folder / "pods", make_pod(name))
            self.logs[name].print(framed("hello", attempt(name), ""))
        elif name not in self.logs:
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
        self.logs.pop(name).delete()


class Sender:
    def __init__(self, world, lane):
        self.world = world
        self.facts = lane == FACTS
        self.codec = FactsCodec() if self.facts else open_codec(world.settings.loki)

    def close(self):
        pass

    def send(self, body, lines):
        world, texts = self.world, self.codec.decode(body)[1]
        roll = world.chance.random() if world.faulty else 1
        if self.facts:
            for fact in (msgspec.json.decode(text, type=Fact) for text in texts):
                if isinstance(fact.body, Shipped):
                    world.reports[fact.pod.name] = fact.body
            return Accepted()
        taken = lines if roll > 0.2 else world.chance.randrange(lines) * (roll < 0.05)
        world.last_body = [text.decode() for text in texts[:taken]]
        for text in world.last_body:
            world.stored[text.split()[0]].append(text)
        if roll < 0.05:
            return Stopped(taken, False, "index")
        if roll < 0.07 and lines > 1:
            return TooLarge("size")
        if roll < 0.2:
            return Retry("server_error", "down")
        if roll < 0.25:
            world.may_repeat.update(world.last_body)
            return Retry("unreachable", "timed out")
        return Accepted()


@pytest.mark.parametrize("seed", range(25))
def test_every_line_arrives_in_order_unless_its_file_went_while_no_agent_held_it(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(log_module, "CHUNK_BYTES", 5000)
    for module in (checkpoint, spool):
        monkeypatch.setattr(module, "flush", lambda path: False)  # No power cut is simulated.
    world = World(tmp_path, seed)
    world.start()
    actions = {
        world.print: 25,
        lambda: world.step(world.chance.choice([0.001, 0.5])): 60,
        lambda: world.remove_files(world.rotate): 8,
        lambda: world.remove_files(world.delete): 1,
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
    while list(world.node.roster) or not world.pipeline.has_nothing_to_send():
        world.step(0.5)
        assert world.now < time.time() + 5000
    world.crash()

    assert len(world.printed) > 3
    for name, printed in world.printed.items():
        stored = world.stored[name]
        first_copies = list(dict.fromkeys(stored))
        assert {line for line in stored if stored.count(line) > 1} <= world.may_repeat
        report = world.reports.get(name)
        if name not in world.exposed:
            assert (report.delivered, report.gap, report.lines) == (True, False, len(printed))
        if report and not report.gap:
            assert first_copies == printed
        assert first_copies == [line for line in printed if line in set(stored)]
