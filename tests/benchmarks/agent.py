"""The whole agent process beside vlagent and Fluent Bit, in one run. Every line is checked."""

import argparse
import os
import ssl
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import trustme

from tests.benchmarks import image
from tests.benchmarks.agents import fluent_bit, podlight, vlagent
from tests.benchmarks.corpus import Corpus
from tests.benchmarks.sink import PeerApi, Sink
from tests.support.waiting import wait_for

LOKI = {"vlagent": vlagent, "Podlight, Loki": podlight("loki")}
STORES = {**LOKI, "Podlight, Splunk": podlight("splunk"), "Podlight, OTLP": podlight("otlp")}
ALL = {**STORES, "Fluent Bit, Loki": fluent_bit("loki"), "Fluent Bit, Splunk": fluent_bit("splunk")}
PATTERNS = [
    r"[\w.+-]+@[\w-]+\.[\w.]+",
    r"\b\d{3}-\d{2}-\d{4}\b",
    r"AKIA[0-9A-Z]{16}",
    r"(?i)bearer [\w.-]+",
    r"(?i)password=\S+",
]
REDACTING = {
    "Podlight, Loki": podlight("loki"),
    "With five patterns": podlight("loki", redact=PATTERNS),
}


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
def run(prepare, corpus, down=False, tls=False):
    pods = [log.pod for log, _ in corpus.logs]
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with (
        tempfile.TemporaryDirectory() as state,
        authority.cert_pem.tempfile() as ca_file,
        PeerApi(pods) as api,
        Sink(context if tls else None) as sink,
    ):
        sink.down = down
        command, env = prepare(corpus.folder, Path(state), api, sink, ca_file * tls)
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


def drain(prepare, corpus, count, tls):
    with run(prepare, corpus, tls=tls) as agent:
        wait_for(lambda: agent.sink.lines >= count, "the last line", 900)
        figures = count / agent.cpu(), agent.memory("VmHWM"), agent.sink.wire_bytes / count
        agent.sink.arrivals(count)
        return figures


def backlog(title, agents, runs, pods, lines, tls_runs=0, **options):
    with make_corpus(pods, **options) as corpus:
        corpus.write_backlog(lines)
        count = corpus.count()
        size = sum(log.path.stat().st_size for log, _ in corpus.logs)
        print(f"\n{title}: {pods} files, {count:,} lines of {size / count:.0f} B", flush=True)
        agents = {name: prepare for name, prepare in agents.items() if prepare}
        compare(agents, corpus, count, runs, tls=False)
        if tls_runs:
            print("  With TLS to the store:")
            compare(agents, corpus, count, tls_runs, tls=True)


def compare(agents, corpus, count, runs, tls):
    """Print each agent's median figures, and its speed against the first one's."""
    # Taking turns spreads any drift of the machine over all of them.
    rounds = [[drain(one, corpus, count, tls) for one in agents.values()] for _ in range(runs)]
    medians = np.median(rounds, axis=0)
    rates = np.array(rounds)[:, :, 0].T
    for name, (rate, peak, wire), ratios in zip(agents, medians, rates / rates[0], strict=True):
        print(
            f"  {name:20}{rate:11,.0f} lines/CPU-s {np.median(ratios):5.2f}x"
            f" (rounds {min(ratios):.2f} to {max(ratios):.2f})"
            f" {peak:4.0f} MiB peak {wire:4.0f} B/line sent",
            flush=True,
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
    print(f"\nIdle: 250 quiet pods for {seconds} s, with TLS to the store")
    with make_corpus(250) as corpus, ExitStack() as stack:
        corpus.write_backlog(2500)
        count = corpus.count()
        agents = [stack.enter_context(run(one, corpus, tls=True)) for one in STORES.values()]
        wait_for(lambda: all(agent.sink.lines >= count for agent in agents), "the last line")
        time.sleep(seconds)
        before = [agent.cpu() for agent in agents]
        time.sleep(seconds)
        for name, agent, spent in zip(STORES, agents, before, strict=True):
            cores = (agent.cpu() - spent) / seconds
            print(
                f"  {name:20}{cores * 1000:5.2f} millicores {agent.memory('VmRSS'):4.0f} MiB,"
                f" of which {agent.memory('RssFile'):.0f} are mapped files"
            )
            agent.sink.arrivals(count)


def main():
    def measure(title, agents, pods, lines, **options):
        backlog(title, agents, runs, pods, lines, arguments.tls_runs, **options)

    usual = {
        "backlog": lambda: measure("Backlog of task pods", ALL, 100, lines),
        "shared": lambda: measure("Shared workers", STORES, 10, lines, attempts_each=32),
        "long": lambda: measure("Long lines", STORES, 100, lines // 4, seed=3, length=800),
        "small": lambda: measure("A tenth of the backlog", STORES, 100, lines // 10, seed=5),
        "idle": lambda: idle(10),
    }
    cases = {
        **usual,
        "short": lambda: backlog("Short lines", STORES, 1, 100, lines, seed=2, length=8),
        "files": lambda: backlog("Ten times the files", LOKI, 1, 1000, lines, seed=4),
        "redaction": lambda: backlog("Redaction", REDACTING, runs, 100, lines),
        "outage": lambda: outage(lines),
        "steady": lambda: steady(20),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"any of {', '.join(cases)}; default: {', '.join(usual)}"
    parser.add_argument("cases", nargs="*", help=choices)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3, help="rounds without TLS")
    parser.add_argument("--tls-runs", type=int, default=1, help="rounds with TLS")
    arguments = parser.parse_args()
    lines, runs = arguments.lines, arguments.runs
    image.compile_source()
    for name in arguments.cases or usual:
        cases[name]()


if __name__ == "__main__":
    main()
