"""A real exporter on one core, with 10,000 running pods and 300 attempts ending each second.

The pods are in 50 installs, on 200 nodes, and run 5,000 distinct tasks. Each node's agent posts
its facts every 0.4 s, a stand-in API sends every change of every pod to the exporter's own watch,
closing lines go to a Loki that discards them, and /metrics is scraped every 10 s. `SCALE=0.1`
in the environment makes all of those a tenth.
"""

import json
import os
import queue
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import psutil
import urllib3

from podlight.model.facts.pod import PodState
from podlight.model.facts.usage import Usage
from tests.support.exporter import run_exporter
from tests.support.facts import MIB, SAMPLES, PodFacts, encode_facts, make_attempt
from tests.support.loopback import LoopbackServer
from tests.support.waiting import wait_for

SCALE = float(os.environ.get("SCALE", 1))
PODS, INSTALLS, NODES, TASKS, RATE = (round(n * SCALE) for n in (10_000, 50, 200, 5000, 300))
TICK = 0.4
LIFE = PODS / RATE + 4
"""A pod is Running for all but 3.5 s of it. The rest allows for ticks and facts under way."""
USAGE_SECONDS = 60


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


class RecordedPod(PodFacts):
    """Also keeps each state of its pod as a watch event of a real pod's size."""

    def observe(self, at, deleted=False, **status):
        super().observe(at, deleted, **status)
        real = json.loads((SAMPLES / "success.json").read_text())
        pod = self.snapshot()
        pod["spec"] = {**real["spec"], "nodeName": "", **pod["spec"]}
        pod["spec"]["containers"][0]["env"] = [{"name": "A" * 40, "value": "b" * 60}] * 30
        event = {"type": "DELETED" if deleted else "MODIFIED", "object": pod}
        self.events[len(self.facts) - 1] = msgspec.json.encode(event) + b"\n"
        return self


def write_script(start):
    """For each tick of a pod's life, its agent's facts and its watch events, with blanks."""
    pod_facts = RecordedPod(
        make_attempt("@task", "@run"), install="@install", start=start, name="@pod"
    )
    pod_facts.events = {}
    end = LIFE - 3
    pod_facts.created(0).placed(0.1, "@node").container(
        0.5, waiting={"reason": "ContainerCreating"}
    )
    pod_facts.shipped(1.7, lines=0, size_bytes=0, read=False, delivered=False).running(2)
    pod_facts.started(
        4, 5, operator="PythonOperator", owner="data", queue="default", tags=("daily",)
    )
    if_sampled = Usage(cpu_seconds=2.5, cores=0.2, memory_bytes=150 * MIB, connections=1)
    pod_facts.sample_line = encode_facts(pod_facts.say(15, if_sampled).facts[-1:])
    pod_facts.facts.pop()
    pod_facts.ended(end).shipped(end + 0.6, delivered=False).exited(end + 0.5).shipped(end + 1)
    pod_facts.used(end + 1.5, peak_cores=0.9, periods=300, throttled_periods=3, disk_read_bytes=MIB)
    pod_facts.deleting(end + 2.5).deleted(end + 2.9)
    script = defaultdict(lambda: [b"", b""])
    for number, fact in enumerate(pod_facts.facts):
        step = script[int((fact.at - start) / TICK)]
        if not isinstance(fact.body, PodState) or fact.pod.node:
            step[0] += encode_facts([fact])
        step[1] += pod_facts.events.get(number, b"")
    return script, pod_facts.sample_line


def fill(text, number):
    task = number % TASKS
    for blank, value in (
        (b"@install", b"team-%d" % (task % INSTALLS)),
        (b"@task", b"transform_orders_%d" % task),
        (b"@run", b"scheduled__2027-01-02T12:00:00+00:00-%d" % (number // TASKS)),
        (b"@pod", b"etl-transform-orders-%08x" % (number * 2654435761 % 2**32)),
        (b"@node", b"node-%d" % (number % NODES)),
    ):
        text = text.replace(blank, value)
    return text


class Load:
    """Like an agent, a node has one request under way, and its next holds all that came since."""

    def __init__(self, exporter, services):
        self._services = services
        self._url = f"{exporter.url}/v1/facts"
        retries = urllib3.Retry(total=100, allowed_methods=None)
        self._http = urllib3.PoolManager(maxsize=NODES, retries=retries)
        self._threads = ThreadPoolExecutor(NODES)
        self._script, self._sample = write_script(time.time() - LIFE)
        self._each = round(RATE * TICK)
        self._spools = defaultdict(list)
        self._requests = {}
        self.facts = 0
        self.delays = []
        """From the oldest fact of each request until it was acknowledged."""

    def play(self, tick):
        now, events = time.monotonic(), []
        for age, (facts, changes) in sorted(self._script.items()):
            for number in range(max(tick - age, 0) * self._each, (tick - age + 1) * self._each):
                self._spools[number % NODES].append((now, fill(facts, number)))
                events.append(fill(changes, number))
        middle = max(tick - 40, 0) * self._each
        for number in range(middle, middle + round(PODS / USAGE_SECONDS * TICK)):
            self._spools[number % NODES].append((now, fill(self._sample, number)))
        self._services.changes.put(b"".join(events))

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


def measure(exporter, services, seconds):
    process, load = psutil.Process(exporter.process.pid), Load(exporter, services)
    warm = round((LIFE + TASKS / RATE) / TICK)
    for tick in range(warm):
        load.play(tick)
        if tick % 6 == 0:
            load.send(wait=True)
    load.drain()
    scrapes, stopped = [], threading.Event()
    threading.Thread(target=scrape, args=(exporter, scrapes, stopped), daemon=True).start()
    ticks, facts, load.delays = round(seconds / TICK), load.facts, []
    start, cpu = time.monotonic(), sum(process.cpu_times()[:2])
    for tick in range(ticks):
        load.play(warm + tick)
        load.send()
        time.sleep(max(start + (tick + 1) * TICK - time.monotonic(), 0))
    load.drain()
    cpu = sum(process.cpu_times()[:2]) - cpu
    stopped.set()
    ended = (warm + ticks - round(LIFE / TICK)) * round(RATE * TICK)
    running = exporter.metric("pods", component="task", phase="Running")
    wait_for(lambda: exporter.metric("attempts_total", state="success") >= ended, "the counts", 180)
    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    text = exporter.metrics()
    print(f"{running:.0f} running pods, {exporter.metric('tracked_tasks'):.0f} tasks")
    print(f"{(load.facts - facts) / seconds:.0f} facts/s from agents, for {seconds} s")
    delays = sorted(load.delays)
    print(f"acknowledged in: median {statistics.median(delays):.1f} s, most {delays[-1]:.1f} s")
    print(f"CPU for each attempt: {cpu / seconds / RATE * 1000:.2f} ms")
    print(f"CPU: {cpu / seconds:.2f} cores; peak memory: {int(peak) / 1024:.0f} MiB")
    print(
        f"scrape under load: median {statistics.median(scrapes):.2f} s, most {max(scrapes):.2f} s"
    )
    print(f"  of {text.count(chr(10)):,} lines")


def main(seconds=40):
    core = ("taskset", "--cpu-list", str(max(os.sched_getaffinity(0))))
    with tempfile.TemporaryDirectory() as folder, FakeServices() as services:
        address = {"url": services.url}
        with run_exporter(Path(folder), prefix=core, kubernetes=address, loki=address) as exporter:
            measure(exporter, services, seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
