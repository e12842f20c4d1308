"""The whole agent process beside vlagent and Fluent Bit, in one run. Every line is checked."""

import argparse
import compileall
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.benchmarks.agents import fluent_bit, podlight, vlagent
from tests.benchmarks.corpus import Corpus
from tests.benchmarks.sink import PeerApi, Sink
from tests.support.waiting import wait_for

LOKI = {"vlagent": vlagent, "Podlight, Loki": podlight("loki")}
STORES = {**LOKI, "Podlight, Splunk": podlight("splunk"), "Podlight, OTLP": podlight("otlp")}
ALL = {**STORES, "Fluent Bit, Loki": fluent_bit("loki"), "Fluent Bit, Splunk": fluent_bit("splunk")}


class Running:
    def __init__(self, pid, sink, state):
        self._pid = pid
        self.sink = sink
        self.state = state

    def cpu(self):
        """User and system seconds of all its threads, start-up included."""
        return time.clock_gettime(~self._pid << 3 | 2)  # The process's CPU clock.

    def memory(self, field):
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024


@contextmanager
def run(prepare, corpus, down=False):
    pods = [log.pod for log, _ in corpus.logs]
    with tempfile.TemporaryDirectory() as state, PeerApi(pods) as api, Sink() as sink:
        sink.down = down
        command, env = prepare(corpus.folder, Path(state), api, sink)
        with (
            open(f"{state}/output", "w") as output,
            subprocess.Popen(
                command, env=os.environ | env, stdout=output, stderr=output
            ) as process,
        ):
            try:
                yield Running(process.pid, sink, Path(state))
            except AssertionError:
                print(Path(state, "output").read_text()[-2000:])
                raise
            finally:
                process.kill()


@contextmanager
def make_corpus(pods, **options):
    with tempfile.TemporaryDirectory() as folder:
        yield Corpus(Path(folder), pods, **options)


def drain(prepare, corpus, count):
    with run(prepare, corpus) as agent:
        wait_for(lambda: agent.sink.lines >= count, "the last line", 900)
        figures = count / agent.cpu(), agent.memory("VmHWM"), agent.sink.wire_bytes / count
        agent.sink.arrivals(count)
        return figures


def backlog(title, agents, runs, pods, lines, **options):
    with make_corpus(pods, **options) as corpus:
        corpus.write_backlog(lines)
        count = corpus.count()
        size = sum(log.path.stat().st_size for log, _ in corpus.logs)
        print(f"\n{title}: {pods} files, {count:,} lines of {size / count:.0f} B")
        agents = {name: prepare for name, prepare in agents.items() if prepare}
        # Taking turns spreads any drift of the machine over all of them.
        rounds = [[drain(one, corpus, count) for one in agents.values()] for _ in range(runs)]
    medians = np.median(rounds, axis=0)
    rates = np.array(rounds)[:, :, 0].T
    for name, (rate, peak, wire), ratios in zip(agents, medians, rates / rates[0], strict=True):
        print(
            f"  {name:20}{rate:11,.0f} lines/CPU-s {rate / medians[0][0]:5.2f}x"
            f" (rounds {min(ratios):.2f} to {max(ratios):.2f})"
            f" {peak:4.0f} MiB peak {wire:4.0f} B/line sent"
        )


def outage(lines):
    with make_corpus(100) as corpus:
        corpus.write_backlog(lines)
        count = corpus.count()
        print(f"\nOutage: {count:,} lines spooled while the store answers 503")
        with run(podlight("loki"), corpus, down=True) as agent:
            spent = -1
            while agent.cpu() - spent > 0.1:
                spent = agent.cpu()
                time.sleep(3)
            agent.sink.down = False
            wait_for(lambda: agent.sink.lines >= count, "the last line", 900)
            print(f"  {'Podlight, Loki':20}{agent.memory('VmHWM'):4.0f} MiB peak")
            agent.sink.arrivals(count)


def steady(seconds, rate=10_000):
    print(f"\nSteady: {rate:,} lines/s over 100 pods for {seconds} s, one write for each line")
    for name, prepare in STORES.items():
        with make_corpus(100) as corpus:
            files = [os.open(log.path, os.O_WRONLY | os.O_APPEND) for log, _ in corpus.logs]
            with run(prepare, corpus) as agent:
                time.sleep(3)
                printed = []
                began, spent = time.time(), agent.cpu()
                for tick in range(seconds * rate // len(files)):
                    time.sleep(max(began + tick * len(files) / rate - time.time(), 0))
                    for file, (_, writers) in zip(files, corpus.logs, strict=True):
                        data = corpus.records(writers, time.time_ns())
                        os.write(file, data)
                        printed += [time.time()] * data.count(b" n=")
                cores = (agent.cpu() - spent) / (time.time() - began)
                count = corpus.count()
                wait_for(lambda: agent.sink.lines >= count, "the last line")  # noqa: B023
                delays = agent.sink.arrivals(count) - printed
                print(
                    f"  {name:20}{cores * 1000:5.1f} millicores {agent.memory('VmHWM'):4.0f} MiB"
                    f" peak, print to store {statistics.median(delays):.2f} s median,"
                    f" {np.percentile(delays, 99):.2f} s at the 99th percentile"
                )
            for file in files:
                os.close(file)


def idle(seconds):
    print(f"\nIdle: 250 quiet pods for {seconds} s")
    with make_corpus(250) as corpus:
        corpus.write_backlog(2500)
        count = corpus.count()
        for name, prepare in LOKI.items():
            with run(prepare, corpus) as agent:
                wait_for(lambda: agent.sink.lines >= count, "the last line")
                time.sleep(20)
                spent = agent.cpu()
                time.sleep(seconds)
                cores = (agent.cpu() - spent) / seconds
                print(f"  {name:20}{cores * 1000:5.2f} millicores {agent.memory('VmRSS'):4.0f} MiB")


def main():
    cases = {
        "backlog": lambda: backlog("Backlog of task pods", ALL, runs, 100, lines),
        "shared": lambda: backlog("Shared workers", STORES, runs, 10, lines, attempts_each=32),
        "short": lambda: backlog("Short lines", STORES, 1, 100, lines, seed=2, length=8),
        "long": lambda: backlog("Long lines", STORES, 1, 100, lines // 4, seed=3, length=800),
        "files": lambda: backlog("Ten times the files", LOKI, 1, 1000, lines, seed=4),
        "tenth": lambda: backlog("A tenth of the backlog", LOKI, 1, 100, lines // 10, seed=5),
        "outage": lambda: outage(lines),
        "steady": lambda: steady(20),
        "idle": lambda: idle(30),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; default: all")
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    lines, runs = arguments.lines, arguments.runs
    # Any install has its bytecode compiled.
    compileall.compile_dir(Path(__file__).parents[2] / "collector", quiet=1)
    for name in arguments.cases or cases:
        cases[name]()


if __name__ == "__main__":
    main()
