"""What one exporter and two replicas can take on PostgreSQL, and how long a failover lasts.

Each exporter has a core, and gets the load of `bench-exporter` as fast as it can merge it. Every
one watches all pods. PostgreSQL and the load share those cores, so the wall-clock rate understates
the gain, and the rate by the busiest exporter's CPU is what it would be with them elsewhere.
"""

import argparse
import json
import os
import queue
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import urllib3

from podlight.stores.gzipped import compress, decompress
from tests.benchmarks.exporter_load import INSTALLS, SHAPES, TICK, Workload
from tests.replicas.processes import Agents, ReplicaSet
from tests.servers.databases import run_postgres
from tests.servers.kube_api import make_task_pod
from tests.support.exporter import pick_series
from tests.support.facts import make_attempt
from tests.support.loopback import LoopbackServer
from tests.support.waiting import wait_for

REQUESTS = 50
"""The facts of one tick come in this many."""
RATE = 700
"""It only sets how long a pod runs, and how many attempts a tick has."""
_BACKLOG_FACTS = 25_000
_UNFINISHED = """SELECT (SELECT count(*) FROM inbox) + (SELECT count(*) FROM outbox) + (
    SELECT count(*) FROM (SELECT install, max(id) AS id FROM events GROUP BY install) AS e
    WHERE (SELECT count(DISTINCT consumer) FROM cursors) > (
        SELECT count(*) FROM cursors WHERE install IN (e.install, '*') AND event_id >= e.id))"""


class WatchBroadcaster(LoopbackServer):
    """The Kubernetes API, which sends every pod watch the same changes, and Loki."""

    def __init__(self):
        super().__init__()
        self.watches = []

    def handle(self, request):
        if request.command == "POST":
            return request.reply(204)
        if "watch" not in request.query:
            return request.reply(200, b'{"metadata": {"resourceVersion": "1"}, "items": []}')
        request.send_response(200)
        request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()
        changes = queue.SimpleQueue()
        if request.route.endswith("pods"):
            self.watches.append(changes)
        while data := changes.get():
            request.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        return None


def record_ticks(options):
    """Return each tick's request bodies and watch events, and the attempts that begin in one."""
    seconds = (options.pods + options.attempts) / RATE + 4
    workload = Workload(SHAPES["pods"], time.time() - seconds, RATE, options.pods, options.tasks)
    ticks = []
    for tick in range(round(seconds / TICK)):
        facts, events = workload.play(tick)
        nodes = list(facts.values())
        # As they are, the events would take most of a GiB.
        ticks.append(([b"".join(nodes[at::REQUESTS]) for at in range(REQUESTS)], compress(events)))
    return ticks, workload.each


def play(ticks, replicas, services, database):
    """Return once all is merged, consumed and delivered."""
    http = urllib3.PoolManager(maxsize=4 * REQUESTS, retries=urllib3.Retry(9, allowed_methods=None))

    def post(number, body):
        url = replicas.ready[number % len(replicas.ready)].url
        assert http.request("POST", f"{url}/v1/facts", body=body).status == 204

    def ask(query):
        return database.execute(query).fetchone()[0] or 0

    with ThreadPoolExecutor(4 * REQUESTS) as threads:
        pending = []
        for bodies, packed in ticks:
            events = decompress(packed)
            while ask("SELECT sum(facts) FROM inbox") > _BACKLOG_FACTS * len(replicas.ready):
                time.sleep(0.1)
            for watch in services.watches if events else ():
                watch.put(events)
            pending.append([threads.submit(post, *one) for one in enumerate(bodies) if one[1]])
            for request in pending.pop(0) if len(pending) > 3 else ():
                request.result()
        for request in (one for requests in pending for one in requests):
            request.result()
    wait_for(lambda: not ask(_UNFINISHED), "the backlog", 600)


def read_cpu(pid):
    """Return the CPU seconds of a process and its children, living or not."""
    process = psutil.Process(pid)
    return sum(sum(one.cpu_times()[:4]) for one in (process, *process.children()))


def measure_capacity(replicas, services, ticks, each, options):
    database = replicas.postgres.connect(replicas.url.rpartition("/")[2])
    server = psutil.Process(database.info.backend_pid).ppid()
    pids = [server, *(one.process.pid for one in replicas.ready)]
    measured = round(options.attempts / each)
    wait_for(lambda: len(services.watches) == len(replicas.ready), "the watches")
    play(ticks[:-measured], replicas, services, database)
    start, before = time.monotonic(), list(map(read_cpu, pids))
    play(ticks[-measured:], replicas, services, database)
    attempts, seconds = measured * each, time.monotonic() - start
    postgres, *own = (
        1000 * (read_cpu(pid) - cpu) / attempts for pid, cpu in zip(pids, before, strict=True)
    )
    texts = [one.metrics() for one in replicas.ready]
    running = [round(sum(pick_series(one, "open_attempts"))) for one in texts]
    memory = [psutil.Process(pid).memory_info().rss >> 20 for pid in pids[1:]]
    print(f"  {attempts / seconds:.0f} attempts/s by the clock")
    print(f"  {1000 / max(own):.0f} attempts/s by the busiest exporter's CPU")
    each_exporter = " + ".join(f"{one:.2f}" for one in own)
    print(f"  CPU for each attempt: {each_exporter} ms, and {postgres:.2f} ms in PostgreSQL")
    print(f"  open attempts: {running}; MiB: {memory}")


def measure_watch(replicas, services, ticks, each):
    """Every replica pays this for every attempt. Here a row stands in for the installs' owner."""
    with replicas.postgres.connect(replicas.url.rpartition("/")[2]) as database:
        replicas.add().stop()
        database.execute("INSERT INTO exporters VALUES (1, 'infinity', true)")
        names = f"SELECT 'team-' || generate_series(0, {INSTALLS - 1}), 1, 'all'"
        database.execute(f"INSERT INTO owners {names}")
        services.watches.clear()
        pid = replicas.add().process.pid
        (watch,) = wait_for(lambda: services.watches, "the watch")
        before = read_cpu(pid)
        for _, packed in ticks:
            watch.put(decompress(packed))
        last = make_task_pod("last", make_attempt(), "last")
        watch.put(json.dumps({"type": "ADDED", "object": last}).encode() + b"\n")
        wait_for(lambda: database.execute("SELECT 1 FROM pods").fetchall(), "the last pod", 600)
    each_attempt = 1000 * (read_cpu(pid) - before) / len(ticks) / each
    print(f"watching another replica's pods: {each_attempt:.2f} ms for each attempt")


def measure_failover(replicas):
    def report(fault, cause):
        replicas.wait_until_served(evenly=True)
        cause()
        start = time.monotonic()
        replicas.wait_until_served()
        print(f"  {fault}: all installs served after {time.monotonic() - start:.1f} s")

    replicas.installs = [f"team-{number}" for number in range(INSTALLS)]
    with Agents(replicas, pause=3):
        report("PostgreSQL is up again", replicas.restart_postgres)
        frozen = replicas.find(leader=False)
        report("a replica freezes", lambda: replicas.freeze(frozen))
        replicas.thaw(frozen)
        report("the leader is killed", lambda: replicas.kill(replicas.find(leader=True)))


@contextmanager
def open_replicas(postgres):
    with tempfile.TemporaryDirectory() as folder, WatchBroadcaster() as services:
        stores = {"kubernetes": {"url": services.url}, "loki": {"url": services.url}}
        with ReplicaSet(Path(folder), postgres, **stores) as replicas:
            yield replicas, services


def main(options):
    cores, (ticks, each) = sorted(os.sched_getaffinity(0)), record_ticks(options)
    with run_postgres() as postgres:
        for count in options.replicas:
            print(f"{count} sharing the ledger" if count else "one exporter, with the ledger alone")
            with open_replicas(postgres) as (replicas, services):
                for number in range(count or 1):
                    core = "taskset", "--cpu-list", str(cores[-1 - number % len(cores)])
                    replicas.add(shared=count > 0, prefix=core)
                measure_capacity(replicas, services, ticks, each, options)
                if count > 1 and not options.no_faults:
                    measure_failover(replicas)
        with open_replicas(postgres) as (replicas, services):
            measure_watch(replicas, services, ticks[-round(options.attempts / each) :][:15], each)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=8000, help="that end while it measures")
    parser.add_argument("--pods", type=int, default=5000, help="attempts that run at a time")
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument(
        "--replicas", type=int, nargs="*", default=[0, 2], help="0 is a lone exporter"
    )
    parser.add_argument("--no-faults", action="store_true")
    return parser.parse_args()


if __name__ == "__main__":
    main(parse_options())
