"""Simulated pods come and go while the agent, the exporter, the store and the API fail in turn.

The agent and the exporter get SIGKILL. VictoriaLogs gets SIGTERM, since it acknowledges lines
before they reach its disk. The API is a stand-in: it fails every request, and forgets its history.
The exporter is also frozen, and its ledger locked. Another tenant's pods and a client misbehave.
"""

import argparse
import itertools
import random
import sched
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from podlight.model.attempt import ATTEMPT_ANNOTATION
from tests.scale.simulated import PodAttempt, SharedAttempt, measure, name_attempt
from tests.servers.process import tool
from tests.servers.victoria_logs import VictoriaLogs
from tests.support.exporter import run_exporter
from tests.support.node import WORKER, Node, framed
from tests.support.waiting import free_port, wait_for

TASKS = 40
ATTEMPTS_A_SECOND = 3
OUTAGE_SECONDS = 20


class Soak:
    def __init__(self, node, exporter, store):
        self.node, self.exporter, self.store = node, exporter, store
        self.clock = sched.scheduler(time.time)
        self.chance = random.Random(1)
        self.numbers = itertools.count()
        self.attempts = []
        self.running = set()
        self.exposed = set()
        """Attempts that lost a file around a time when no agent ran."""
        self.deleted_at = {}
        self.agent_is_up = False
        self.samples = []
        self.fault = ExitStack()
        """Closing it ends the current fault."""
        self.worker = node.pod("worker-0", WORKER)
        self.worker.print(framed("hello", None, "worker"))

    def start_agent(self):
        settings = {"exporter_url": self.exporter.url, "flush_seconds": 0.4}
        self.agent = self.node.launch(loki={"url": self.store.loki_url}, agent=settings)
        self.await_agent()

    def await_agent(self):
        self.agent_is_up = self.agent.is_ready()
        if not self.agent_is_up:
            self.clock.enter(0.2, 0, self.await_agent)

    def kill_agent(self):
        self.agent_is_up = False
        self.agent.kill()
        # What it held but had not yet spooled goes with it.
        self.exposed |= {one for one, at in self.deleted_at.items() if at > time.time() - 2}

    def start_store(self):
        address = self.store.url.removeprefix("http://")
        with open(self.node.folder / "store.log", "a") as output:
            command = [tool("victoria-logs"), f"-httpListenAddr={address}"]
            self.store_process = subprocess.Popen(command, cwd=self.node.folder, stderr=output)

    def stop_store(self):
        self.store_process.terminate()
        self.store_process.wait()

    def set_api(self, down):
        self.node.api.expire()
        self.node.api.down = down

    def lock_ledger(self):
        file = self.exporter.config_file.parent / "state/ledger.db"
        connection = self.fault.enter_context(closing(sqlite3.connect(file, timeout=60)))
        connection.execute("BEGIN IMMEDIATE")

    def freeze_exporter(self):
        self.exporter.process.send_signal(signal.SIGSTOP)
        self.fault.callback(self.exporter.process.send_signal, signal.SIGCONT)

    def start_bad_pods(self):
        node, name = self.node, f"bad-{len(self.attempts)}"
        notes = {"try_number": "9" * 25}, {ATTEMPT_ANNOTATION: "[" * 2000}
        logs = [node.task(f"{name}-{n}", "other", annotations=one) for n, one in enumerate(notes)]
        logs.append(node.pod(name, WORKER, "other"))
        for log in logs:
            log.print("from the future", nanos=time.time_ns() + 3600 * 10**9)
            log.print('@podlight1 line ["a","b","c",-1,1,"",' + "[" * 2000 + "\tx", "f" * 100_000)
            log.print(*(f"@podlight1 piece {n} 0 9\t{'x' * 4000}|" for n in range(5000)))
            self.fault.callback(node.delete, log)

    def start_bad_clients(self):
        """Each begins a request that it never ends."""
        heads = b"POST /v1/facts HTTP/1.1\r\nHost: x\r\nContent-Length: 999999\r\n\r\n", b"GET /"
        for head in heads * 100:
            address = self.exporter.address.split(":")
            client = self.fault.enter_context(socket.create_connection(address, timeout=5))
            with suppress(OSError):
                client.sendall(head + b"x" * 30_000)

    def begin_attempt(self):
        name = name_attempt(len(self.attempts), TASKS)
        shared = self.chance.random() < 0.3
        one = (
            SharedAttempt(name, self.worker)
            if shared
            else PodAttempt(name, self.node, [self.node.api])
        )
        self.attempts.append(one)
        self.running.add(one)
        self.work(one, self.chance.choice([0, 1, 5, 40]))

    def work(self, one, turns):
        one.print(itertools.islice(self.numbers, self.chance.choice([1, 10, 100])))
        own_pod = isinstance(one, PodAttempt)
        if turns:
            if own_pod and turns % 15 == 0:
                one.log.rotate()
            self.clock.enter(1, 0, self.work, (one, turns - 1))
        else:
            one.end()
            self.running.remove(one)
            if own_pod:
                self.clock.enter(self.chance.choice([1, 1, 30]), 0, self.delete, (one,))

    def delete(self, one):
        one.delete()
        self.deleted_at[one] = time.time()
        if not self.agent_is_up:
            self.exposed.add(one)

    def sample(self):
        saved = (self.node.state_dir / "agent").glob("checkpoint.?")
        disk = self.agent.metric("spool_bytes") + sum(path.stat().st_size for path in saved)
        _, memory, files, threads = measure(self.agent.process)
        logs = 1 + sum(isinstance(one, PodAttempt) for one in self.attempts) - len(self.deleted_at)
        agent = (memory, files - logs, threads, disk / 2**20)
        self.samples.append((*agent, *measure(self.exporter.process)[1:]))

    def run(self, seconds):
        """The faults fill the first 60% of the time. The rest shows whether anything grows."""
        enter = self.clock.enter
        for number in range(seconds * ATTEMPTS_A_SECOND):
            enter(number / ATTEMPTS_A_SECOND, 0, self.begin_attempt)
        for at in range(30, seconds, 30):
            enter(at, 0, self.worker.rotate)
        faults = [
            (self.kill_agent, self.start_agent),
            (self.exporter.kill, self.exporter.launch),
            (self.stop_store, self.start_store),
            (lambda: self.set_api(down=True), lambda: self.set_api(down=False)),
            (self.lock_ledger, self.fault.close),
            (self.freeze_exporter, self.fault.close),
            (self.start_bad_pods, self.fault.close),
            (self.start_bad_clients, self.fault.close),
        ]
        times = range(10, int(seconds * 0.6) - OUTAGE_SECONDS, 2 * OUTAGE_SECONDS)
        for at, (fail, recover) in zip(times, itertools.cycle(faults)):
            enter(at, 0, fail)
            enter(at + OUTAGE_SECONDS, 0, recover)
        for at in range(int(seconds * 0.7), seconds, 3):
            enter(at, 0, self.sample)
        self.clock.run()
        print(f"{len(self.attempts)} attempts, {next(self.numbers):,} lines, {len(times)} faults")

    def check_lines(self):
        def list_records():
            found = [self.exporter.attempts(task_id=f"task_{n}", limit=1000) for n in range(TASKS)]
            return {one.attempt: one for one in itertools.chain(*found)}

        covered = [one for one in self.attempts if one not in self.exposed]

        def all_complete():
            time.sleep(2)
            records = list_records()
            return all(
                one.attempt in records and records[one.attempt].log.state == "complete"
                for one in covered
            )

        wait_for(all_complete, "every covered log to be called complete", 180)
        rows = self.store.query("component:=task | stats by (run_id) count_uniq(_msg) a, count() b")
        stored = Counter({row["run_id"]: int(row["a"]) for row in rows})
        records = list_records()
        short = [one for one in self.attempts if stored[one.attempt.run_id] != one.lines]
        assert not set(short) & set(covered), [one.attempt for one in short]
        states = Counter(
            records[one.attempt].log.state if one.attempt in records else "no record"
            for one in short
        )
        assert "complete" not in states
        repeats = sum(int(row["b"]) - int(row["a"]) for row in rows)
        print(f"{len(covered)} covered attempts are whole and called so; {repeats} lines repeated")
        print(
            f"{len(self.exposed)} were deleted while no agent ran; short of lines: {dict(states)}"
        )
        count = partial(self.exporter.metric, "attempts_total", install="airflow")
        wait_for(lambda: count() == len(records), "the counters", 400)
        print(f"the counters hold each of the {len(records)} recorded attempts once")

    def check_growth(self):
        names = ["agent MiB", "agent other files", "agent threads", "agent disk MiB"]
        names += ["exporter MiB", "exporter files", "exporter threads"]
        thirds = np.array_split(np.array(self.samples), 3)
        for name, early, late in zip(
            names, *(np.median(thirds[at], axis=0) for at in (0, 2)), strict=True
        ):
            print(f"{name:18}{early:8.1f} then {late:8.1f}")
            assert late <= early * 1.1 + 5, f"{name} grows"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    store = VictoriaLogs(f"http://127.0.0.1:{free_port()}")
    with tempfile.TemporaryDirectory() as folder, Node(Path(folder) / "node") as node:
        node.api.put({"kind": "Node", "metadata": {"name": "node-1", "uid": "node-1"}})
        settings = {"kubernetes": {"url": node.api.url}, "loki": {"url": store.loki_url}}
        with run_exporter(Path(folder) / "exporter", **settings) as exporter:
            soak = Soak(node, exporter, store)
            soak.start_store()
            try:
                soak.start_agent()
                soak.run(parser.parse_args().minutes * 60)
                soak.check_lines()
                soak.check_growth()
            finally:
                soak.fault.close()
                soak.stop_store()


if __name__ == "__main__":
    main()
