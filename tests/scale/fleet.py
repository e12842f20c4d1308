"""Simulated pods on simulated nodes, with a real agent for each node and one real exporter.

All the pods start together, print for 30 seconds and end together. The API and the stores are
stand-ins in this process, which has to stay far cheaper than what it measures.
"""

import argparse
import itertools
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import cramjam
import numpy as np

from tests.benchmarks.sink import Sink
from tests.scale.simulated import PodAttempt, measure, name_attempt
from tests.servers.kube_api import KubeApi
from tests.support.exporter import run_exporter
from tests.support.loopback import LoopbackServer
from tests.support.node import Node
from tests.support.waiting import wait_for

ROUNDS, PAUSE_SECONDS = 10, 3
"""Every pod prints a line in each round."""
PATIENCE = 300


class FleetApi(KubeApi):
    """Keeps a history for each node too, so that a change wakes one agent's watch and not all."""

    def __init__(self, names):
        super().__init__()
        self.by_node = {name: KubeApi() for name in names}
        for name in names:
            self.put({"kind": "Node", "metadata": {"name": name, "uid": name}})

    def handle(self, request):
        if node := re.search(r"spec\.nodeName=([^,]+)", request.query.get("fieldSelector", "")):
            return self.by_node[node[1]].handle(request)
        return super().handle(request)

    def __exit__(self, *error):
        for api in self.by_node.values():
            api.down = True
        super().__exit__(*error)


class FleetNode(Node):
    """Has no servers of its own: the idle threads of 120 would starve this process."""

    def __init__(self, folder, api, exporter):
        super().__init__(folder)
        self.api, self.facts = api, exporter

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for agent in self.agents:
            agent.kill()
            print(re.sub(r".* INFO .*\n", "", agent.output()), end="")
            assert "Traceback" not in agent.output()


class ClosingSink(LoopbackServer):
    """A Loki for the exporter, which counts the logs that are called complete."""

    complete = 0

    def handle(self, request):
        self.complete += bytes(cramjam.snappy.decompress_raw(request.body)).count(b"Log complete")
        request.reply(204)


class Stages:
    """Prints what each stage took: time, CPU, and the peak memory so far."""

    def __init__(self, exporter, agents):
        self._processes = [one.process for one in (exporter, *agents)]
        self._began, self._cpu, self._own_cpu = time.time(), 0, time.process_time()
        print(f"{'':16}{'exporter':>14}{'each agent':>14}{'harness':>9}")
        print(f"{'s':>16}{'CPU-s':>8}{'MiB':>6}{'CPU-s':>8}{'MiB':>6}{'CPU-s':>9}")

    def end(self, title):
        cpu = np.array([measure(one)[0] for one in self._processes])
        spent, peaks = cpu - self._cpu, list(map(read_peak_mib, self._processes))
        print(
            f"{title:10}{time.time() - self._began:6.1f}{spent[0]:8.1f}{peaks[0]:6.0f}"
            f"{spent[1:].mean():8.2f}{max(peaks[1:]):6.0f}"
            f"{time.process_time() - self._own_cpu:9.1f}"
        )
        self._began, self._cpu, self._own_cpu = time.time(), cpu, time.process_time()


def read_peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def await_running(exporter, attempts):
    """By the API, since a scrape of so many tasks would cost the exporter more than the wait."""
    for one in attempts:
        ids = {name: getattr(one.attempt, name) for name in ("dag_id", "task_id", "run_id")}
        wait_for(lambda ids=ids: exporter.attempts(state="running", **ids), str(ids), PATIENCE)


def await_metric(exporter, name, value):
    wait_for(lambda: exporter.metric(name) == value or time.sleep(5), name, PATIENCE)


def print_rounds(attempts):
    """When each line was printed, by its number."""
    printed_at, began = [], time.time()
    for turn in range(1, ROUNDS + 1):
        for one in attempts:
            one.print([len(printed_at)])
            printed_at.append(time.time())
        time.sleep(max(began + turn * PAUSE_SECONDS - time.time(), 0))
    return np.array(printed_at)


def run(pods, stack):
    names = [f"node-{number}" for number in range(max(pods * 6 // 1000, 1))]
    print(f"{pods:,} simulated pods of {pods // 2:,} tasks on {len(names)} simulated nodes")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    api, sink, closing = map(stack.enter_context, (FleetApi(names), Sink(), ClosingSink()))
    settings = {"kubernetes": {"url": api.url}, "loki": {"url": closing.url}}
    exporter = stack.enter_context(run_exporter(folder / "exporter", **settings))
    nodes = {name: stack.enter_context(FleetNode(folder / name, api, exporter)) for name in names}
    agents = [
        node.start(loki={"url": sink.url}, agent={"node": name, "flush_seconds": 0.4})
        for name, node in nodes.items()
    ]
    stages = Stages(exporter, agents)
    stages.end("start-up")

    attempts = [
        PodAttempt(name_attempt(number, pods // 2), nodes[name], [api, api.by_node[name]], name)
        for number, name in zip(range(pods), itertools.cycle(names))
    ]
    await_running(exporter, attempts[-len(names) :])
    await_metric(exporter, "open_attempts", pods)
    stages.end("starting")

    printed_at = print_rounds(attempts)
    stages.end("running")

    series = sum(not line.startswith("#") for line in exporter.metrics().splitlines())
    stages.end("a scrape")

    for one in attempts:
        one.end()
        one.delete()
    wait_for(lambda: closing.complete >= pods, "every log to be called complete", PATIENCE)
    stages.end("ending")

    await_metric(exporter, "attempts_total", pods)
    stages.end("settling")

    delays = sink.arrivals(pods * ROUNDS) - printed_at
    assert closing.complete == pods
    print(f"All {len(delays):,} lines arrived once, 99% within {np.percentile(delays, 99):.1f} s.")
    print(f"Every log was called complete, and every attempt counted. {series:,} series.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pods", type=int, nargs="*", default=[1000, 10_000])
    for pods in parser.parse_args().pods:
        with ExitStack() as stack:
            run(pods, stack)


if __name__ == "__main__":
    main()
