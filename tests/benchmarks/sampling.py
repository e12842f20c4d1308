"""What sampling costs for 250 pods in real cgroups, each with a network of its own. Needs root."""

import sys
import tempfile
import time
from pathlib import Path

from podlight.agent.usage.sampler import Sampler
from podlight.config.sampling import Sampling
from podlight.model.metrics import usage as metrics
from tests.agent.usage.nodes import open_real_node

PODS, SECONDS = 250, 40
# It holds two connections, and opens another as often as Airflow sends a heartbeat.
POD = """
held = connect(), connect()
print()
while True:
    time.sleep(5)
    passing = connect()
"""
LEAKY_POD = "held = [connect() for _ in range(8)]; print(); input()"


def measure(sampler):
    def read():
        values = {metric: value for metric, _, value in sampler.samples()}
        return values[metrics.SAMPLING_CPU], values[metrics.SAMPLING_INTERVAL]

    def await_round():
        before = read()
        while read() == before:
            time.sleep(0.05)
        return time.monotonic(), read()[0]

    start, cpu_before = await_round()
    time.sleep(SECONDS)
    end, cpu_after = await_round()
    return (cpu_after - cpu_before) / (end - start) * 1000, read()[1]


def main():
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch, open_real_node(Path(scratch)) as node:
        settings = Sampling(cgroup_dir=scratch)
        sampler = Sampler(settings, lambda uid, usage: peaks.update({uid: usage.peak_connections}))
        sampler.start()
        print(f"no pods: {measure(sampler)[0]:.2f} millicores")
        for _ in range(PODS):
            uid, process = node.start(POD)
            process.stdout.readline()
            sampler.track(uid)
        millicores, interval = measure(sampler)
        uid, process = node.start(LEAKY_POD)
        process.stdout.readline()
        sampler.track(uid)
        time.sleep(2 * interval + 2)
        sampler.stop()
    print(f"{PODS} pods: {millicores:.1f} millicores, a sample of each every {interval:.1f} s")
    print(f"connections counted in {sum(map(bool, peaks.values()))} pods by then")
    if peaks[uid] != 8:
        sys.exit("a new pod's eight connections were not seen within two samples")
    if millicores > settings.budget_millicores:
        sys.exit(f"over the budget of {settings.budget_millicores} millicores")


if __name__ == "__main__":
    main()
