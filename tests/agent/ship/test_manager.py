"""The spool and its workers on a simulated clock, against the stand-in stores."""

import errno
import os
import threading
import time
from concurrent.futures import Future
from functools import partial

import msgspec
import pytest

from podlight.agent.ship.delivery import DeliveryTracker
from podlight.agent.ship.losses import Losses
from podlight.agent.ship.manager import IDLE_SECONDS, SendThreads, StoreManager, connect
from podlight.agent.spool import spool as spool_module
from podlight.agent.spool.batch import WINDOW
from podlight.agent.spool.batcher import Batcher
from podlight.agent.spool.queues import QueueId
from podlight.agent.spool.spool import Spool
from podlight.config.settings import Settings
from podlight.model.metrics import agent as metrics
from podlight.net.exposition import MemoryCounters
from tests.servers.store import Fault
from tests.stores.sample import SECOND, START, make_block, make_origin
from tests.support.waiting import wait_for

DAY = 86_400 * SECOND


class SendingSide:
    """This is all of an agent that comes after reading. It runs each request at once."""

    def __init__(self, folder, collecting_since=0.0, limit=1 << 30, **settings):
        settings = msgspec.convert(settings, Settings)
        self.now = time.time()
        self.counters, self.tracker = MemoryCounters(), DeliveryTracker()
        self.spool = Spool(folder, limit, self.tracker.note_drained)
        self.batcher = Batcher(settings, self.spool)
        losses = Losses(self.spool, self.tracker, self.counters, lambda: None, collecting_since)
        self.manager = StoreManager(
            settings, self.spool, self.batcher, losses, self.counters, partial(connect, settings)
        )

    def add(self, *blocks):
        for block in blocks:
            self.tracker.close(self.tracker.open(block.origin, self.now))
            self.batcher.add_lines([block])
        self.batcher.flush(self.now)
        self.spool.release()

    def run(self, seconds=0, steps=20):
        for _ in range(steps):
            self.now += seconds / steps
            self.manager.step(self.now, {}, self, lambda _: None)

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def total(self, metric):
        return sum(value for one, _, value in self.counters.samples() if one is metric)

    def reports(self):
        return {origin.pod: one for origin, one in self.tracker.take_reports(self.spool.waiting)}


def lines_of(pod, texts, start=START, **changes):
    return make_block(texts, start, origin=make_origin(pod=pod, pod_uid=pod, **changes))


def hec(splunk, **changes):
    return {"url": splunk.url, "token": splunk.token, "allowed_indexes": ["retired"], **changes}


@pytest.mark.parametrize("spooled_together", [False, True])
def test_a_refused_index_holds_up_only_its_own_lines(
    tmp_path, splunk, caplog, monkeypatch, spooled_together
):
    side = SendingSide(tmp_path, splunk=hec(splunk))
    with monkeypatch.context() as patch:
        if spooled_together:  # As the first release did.
            patch.setattr("podlight.agent.spool.batcher.destination_of", lambda origin: "")
        side.add(
            lines_of("first", ["a"]),
            lines_of("second", ["b", "c"], splunk_index="retired"),
            lines_of("third", ["d"]),
        )
    side.run()
    side.add(lines_of("much-later", ["e"], START + 8 * WINDOW))
    side.run()
    assert splunk.lines() == ["a", "d", "e"]
    assert "index retired, pod airflow/second" in caplog.text
    assert splunk.statuses.count(400) == 1
    assert side.now < side.manager.next_step_at() < side.now + 1
    assert not side.reports()["second"].delivered

    splunk.indexes.add("retired")
    side.run(20)
    assert splunk.lines(index="retired") == ["b", "c"]
    assert (side.total(metrics.LINES_SENT), side.total(metrics.LINES_LOST)) == (5, 0)
    assert side.reports()["second"].delivered


def test_a_refused_default_index_holds_up_no_pod_that_chose_another(tmp_path, splunk):
    splunk.indexes = {"retired"}
    side = SendingSide(tmp_path, splunk=hec(splunk))
    side.add(*(lines_of(f"pod-{n}", ["a"]) for n in range(50)))
    side.add(lines_of("own", ["b"], splunk_index="retired"))
    side.run()
    assert (splunk.lines(), sorted(splunk.statuses)) == (["b"], [200, 400])


def test_lines_for_a_refused_index_do_not_slow_the_reading_of_others(tmp_path, splunk):
    side = SendingSide(tmp_path, limit=100_000, splunk=hec(splunk))
    side.add(lines_of("flood", [os.urandom(500).hex() for _ in range(99)], splunk_index="retired"))
    side.run()
    assert side.spool.disk_bytes() > side.spool.limit // 4
    assert not side.manager.is_congested("airflow", False, side.now)


def test_lines_from_before_collection_that_are_too_old_are_no_loss(tmp_path, loki):
    side = SendingSide(tmp_path, collecting_since=time.time() - 1, loki={"url": loki.url})
    side.add(lines_of("old", ["a", "b"], START - 8 * DAY), lines_of("new", ["c"]))
    side.run()
    assert loki.lines() == ["c"]
    assert side.total(metrics.LINES_TOO_OLD) == 2
    assert side.total(metrics.LINES_LOST) == side.total(metrics.GAPS) == 0
    reports = side.reports()
    assert (reports["old"].lost, reports["old"].gap, reports["new"].gap) == ({}, True, False)


def test_only_those_lines_of_a_mixed_batch_are_excused(tmp_path, loki):
    window = (START - 8 * DAY) // WINDOW * WINDOW
    side = SendingSide(tmp_path, collecting_since=window / SECOND + 100, loki={"url": loki.url})
    loki.max_age, loki.max_line_bytes = time.time_ns() - window - 500 * SECOND, 20
    texts = ["before", "before", "collected too late", "kept", "a line that is much too long"]
    times = [1, 2, 200, 800, 801]
    side.add(
        *(lines_of("pod", [t], window + at * SECOND) for t, at in zip(texts, times, strict=True))
    )
    side.run()
    assert (loki.lines(), loki.statuses) == (["kept"], [400])
    assert (side.total(metrics.LINES_TOO_OLD), side.total(metrics.LINES_LOST)) == (2, 2)
    assert side.reports()["pod"].lost == {"refused": 2}


def test_an_idle_install_gives_up_its_socket_folder_and_series(tmp_path, loki):
    side = SendingSide(tmp_path, loki={"url": loki.url})
    descriptors = len(os.listdir("/proc/self/fd"))
    side.add(*(lines_of(f"p{n}", [str(n)], install=f"i{n}", namespace=f"i{n}") for n in range(20)))
    side.run()
    assert len(loki.entries) == len(os.listdir(tmp_path)) == 20
    loki.outage = Fault(503)
    side.add(lines_of("waiting", ["waits"]))
    side.run(IDLE_SECONDS * 2)
    assert list(side.manager.workers) == [QueueId("airflow", "loki")]
    assert os.listdir(tmp_path) == ["loki.airflow"]
    assert {labels for _, labels, _ in side.manager.samples(side.now)} == {(), ("airflow", "loki")}
    wait_for(lambda: len(os.listdir("/proc/self/fd")) <= descriptors + 2, "the sockets to close")

    loki.outage = None
    side.add(lines_of("p0", ["again"], install="i0", namespace="i0"))
    side.run(20)
    assert sorted(loki.lines()[20:]) == ["again", "waits"]


def test_threads_that_a_burst_needed_end():
    threads, gate = SendThreads(lifetime_seconds=0), threading.Barrier(10)
    burst = [threads.submit(lambda: (gate.wait(), threading.current_thread())) for _ in range(10)]
    used = [future.result()[1] for future in burst]
    threads.submit(int).result()
    wait_for(lambda: not any(thread.is_alive() for thread in used), "the threads to end")


def test_a_batch_that_cannot_be_opened_for_want_of_descriptors_is_kept(tmp_path, loki, monkeypatch):
    def refuse(path):
        raise OSError(errno.EMFILE, "Too many open files")

    side = SendingSide(tmp_path, loki={"url": loki.url})
    with monkeypatch.context() as patch:
        patch.setattr(spool_module, "_FRESH_BYTES", 0)
        patch.setattr(spool_module, "read_batch", refuse)
        side.add(lines_of("pod", ["a"]))
        side.run(1)
    assert side.total(metrics.SEND_ERRORS) > 0
    side.run(20)
    assert (loki.lines(), side.total(metrics.LINES_LOST)) == (["a"], 0)
