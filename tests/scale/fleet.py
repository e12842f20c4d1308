"""Simulated pods on simulated nodes, with a real agent for each node and one real exporter."""

import argparse
import itertools
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tests.benchmarks.sink import Sink
from tests.scale.simulated import PodAttempt, measure, name_attempt
from tests.servers.kube_api import KubeApi
from tests.support.exporter import run_exporter
from tests.support.node import Node
from tests.support.waiting import wait_for

ROUNDS, PAUSE_SECONDS = 10, 3
"""Every pod prints a line in each round."""


def run(pods, nodes, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    api, sink, closing = (stack.enter_context(one) for one in (KubeApi(), Sink(), Sink()))
    settings = {"kubernetes": {"url": api.url}, "loki": {"url": closing.url}}
    exporter = stack.enter_context(run_exporter(folder / "exporter", **settings))
    hosts = {f"node-{n}": stack.enter_context(Node(folder / str(n))) for n in range(nodes)}
    agents = []
    for name, node in hosts.items():
        api.put({"kind": "Node", "metadata": {"name": name, "uid": name}})
        own = {"node": name, "exporter_url": exporter.url, "flush_seconds": 0.4}
        agents.append(node.start(loki={"url": sink.url}, agent=own))

    def report(title, began, before):
        now = np.array([measure(one.process)[:2] for one in (exporter, *agents)])
        spent, took = now[:, 0] - before, time.time() - began
        print(
            f"  {title:9}{took:4.0f} s | exporter {spent[0]:5.1f} CPU-s {now[0, 1]:4.0f} MiB"
            f" | each agent {spent[1:].mean():5.2f} CPU-s, at most {now[1:, 1].max():3.0f} MiB"
        )
        return time.time(), now[:, 0]

    def await_metric(name, value):
        wait_for(lambda: time.sleep(3) or exporter.metric(name) == value, name, 900)

    print(f"{pods:,} simulated pods of {pods // 2:,} tasks on {nodes} simulated nodes")
    mark = report("idle", time.time(), 0)
    attempts = [
        PodAttempt(name_attempt(number, pods // 2), node, [api, node.api], name)
        for number, (name, node) in zip(range(pods), itertools.cycle(hosts.items()))
    ]
    await_metric("open_attempts", pods)
    mark = report("starting", *mark)

    numbers = itertools.count()
    for _ in range(ROUNDS):
        for one in attempts:
            one.print([next(numbers)])
        time.sleep(PAUSE_SECONDS)
    mark = report("running", *mark)

    for one in attempts:
        one.end()
        one.delete()
    await_metric("attempts_total", pods)
    report("ending", *mark)
    sink.arrivals(pods * ROUNDS)
    print(f"  all {pods * ROUNDS:,} lines arrived once, and all {pods:,} attempts were counted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pods", type=int, nargs="*", default=[1000, 10_000])
    for pods in parser.parse_args().pods:
        with ExitStack() as stack:
            run(pods, max(pods * 6 // 1000, 1), stack)


if __name__ == "__main__":
    main()
