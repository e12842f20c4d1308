"""A real exporter on one core, with 10,000 running pods and hundreds of attempts ending a second.

The pods are in 50 installs, on 200 nodes, and run 5,000 distinct tasks. Each node's agent posts
its facts every 0.4 s, a stand-in API sends every change of every pod to the exporter's own watch,
closing lines go to a Loki that discards them, and /metrics is scraped every 10 s.

An attempt costs least just below the ceiling, where batches are largest. To find that, raise
`--rate` until fewer attempts a second are printed than were asked for.
"""

import argparse
import os
import queue
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import urllib3

from tests.benchmarks import image
from tests.benchmarks.exporter_load import NODES, SHAPES, TICK, Workload
from tests.servers.databases import run_postgres
from tests.support.exporter import pick_series, run_exporter
from tests.support.loopback import LoopbackServer
from tests.support.waiting import wait_for


class FakeServices(LoopbackServer):
    """The Kubernetes API, empty until pods are put in `changes`, and Loki."""

    def __init__(self):
        super().__init__()
        self.changes = queue.SimpleQueue()

    def handle(self, request):
        if request.command == "POST":
            return request.reply(204)
        if "watch" not in request.query:
            return request.reply(200, b'{"metadata": {"resourceVersion": "1"}, "items": []}')
        request.send_response(200)
        request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()
        changes = self.changes if request.route.endswith("pods") else queue.SimpleQueue()
        while data := changes.get():
            request.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        return None


class Agents:
    """Like an agent, a node has one request under way, and its next holds all that came since."""

    def __init__(self, exporter, services, workload):
        self._services = services
        self._workload = workload
        self._url = f"{exporter.url}/v1/facts"
        retries = urllib3.Retry(total=100, allowed_methods=None)
        self._http = urllib3.PoolManager(maxsize=NODES, retries=retries)
        self._threads = ThreadPoolExecutor(NODES)
        self._spools = defaultdict(list)
        self._requests = {}
        self.facts = 0
        self.delays = []
        """From the oldest fact of each request until it was acknowledged."""

    def play(self, tick):
        facts, events = self._workload.play(tick)
        for node, lines in facts.items():
            self._spools[node].append((time.monotonic(), lines))
        if events:
            self._services.changes.put(events)

    def send(self, wait=False):
        for node in list(self._spools):
            if (last := self._requests.get(node)) and not (wait or last.done()):
                continue
            assert not last or last.result() == 204
            spool = self._spools.pop(node)
            body = b"".join(lines for _, lines in spool)
            self.facts += body.count(b"\n")
            self._requests[node] = self._threads.submit(self._post, body, spool[0][0])

    def drain(self):
        self.send(wait=True)
        assert {request.result() for request in self._requests.values()} == {204}

    def _post(self, body, since):
        status = self._http.request("POST", self._url, body=body).status
        self.delays.append(time.monotonic() - since)
        return status


def scrape(exporter, times, stopped):
    while not stopped.wait(10):
        start = time.monotonic()
        headers = {"Accept-Encoding": "gzip", "Connection": "close"}
        exporter.request("GET", "/metrics", headers=headers)
        times.append(time.monotonic() - start)


def count_settled(exporter):
    return sum(pick_series(exporter.metrics(), "attempts_total"))


def measure(exporter, services, options):
    rate, seconds = options.rate, options.seconds
    warm_seconds = (options.pods + options.tasks) / rate + 4
    sizes = rate, options.pods, options.tasks
    workload = Workload(SHAPES[options.shape], time.time() - warm_seconds, *sizes, options.plain)
    process, agents = psutil.Process(exporter.process.pid), Agents(exporter, services, workload)
    warm = round(warm_seconds / TICK)
    for tick in range(warm):
        agents.play(tick)
        if tick % 6 == 0:
            agents.send(wait=True)
    agents.drain()
    scrapes, stopped = [], threading.Event()
    threading.Thread(target=scrape, args=(exporter, scrapes, stopped), daemon=True).start()
    ticks, facts, agents.delays = round(seconds / TICK), agents.facts, []
    start, cpu = time.monotonic(), sum(process.cpu_times()[:2])
    for tick in range(ticks):
        agents.play(warm + tick)
        agents.send()
        time.sleep(max(start + (tick + 1) * TICK - time.monotonic(), 0))
    agents.drain()
    cpu, elapsed = sum(process.cpu_times()[:2]) - cpu, time.monotonic() - start
    stopped.set()
    text = exporter.metrics()
    ended = (warm + ticks - round(workload.life / TICK) - 1) * workload.each
    wait_for(lambda: count_settled(exporter) >= ended, "the counts", 180)
    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    running = sum(pick_series(text, "open_attempts", state="running"))
    tasks, outbox = (sum(pick_series(text, one)) for one in ("tracked_tasks", "outbox_messages"))
    events = max(pick_series(text, "exporter_events"), default=0)
    delays, attempts = sorted(agents.delays), ticks * workload.each
    print(f"{running:.0f} running attempts, {tasks:.0f} tasks")
    print(f"{attempts / elapsed:.0f} attempts/s, {(agents.facts - facts) / elapsed:.0f} facts/s")
    print(f"acknowledged in: median {statistics.median(delays):.1f} s, most {delays[-1]:.1f} s")
    print(f"left waiting: {events:.0f} events for the slowest consumer, {outbox:.0f} in the outbox")
    print(f"CPU: {cpu / elapsed:.2f} cores; peak memory: {int(peak) / 1024:.0f} MiB")
    print(f"attempts per CPU-second: {attempts / cpu:.0f} ({cpu / attempts * 1000:.2f} ms each)")
    if scrapes:
        median, lines = statistics.median(scrapes), text.count("\n")
        print(f"scrape of {lines:,} lines: median {median:.2f} s, most {max(scrapes):.2f} s")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=400, help="attempts that end each second")
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--pods", type=int, default=10_000, help="attempts that run at a time")
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--shape", choices=SHAPES, default="pods")
    parser.add_argument("--postgresql", action="store_true", help="its own CPU is not counted")
    parser.add_argument("--python", default=image.PYTHON, help="runs the exporter that it has")
    parser.add_argument("--plain", action="store_true", help="no graphs, profiles or curves")
    return parser.parse_args()


def main(options):
    core = ("taskset", "--cpu-list", str(max(os.sched_getaffinity(0))))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        services, settings = stack.enter_context(FakeServices()), {}
        if options.postgresql:
            server = stack.enter_context(run_postgres())
            settings["ledger_url"] = server.url(server.create_database())
        stores = {"kubernetes": {"url": services.url}, "loki": {"url": services.url}}
        running = run_exporter(
            folder, exporter=settings, prefix=core, python=options.python, **stores
        )
        measure(stack.enter_context(running), services, options)


if __name__ == "__main__":
    main(parse_options())
