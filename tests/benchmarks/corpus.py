"""Seeded pod logs for the agent's benchmark: half Airflow 2 text, half Airflow 3 JSON.

Every line but a traceback's first carries ` n=<number>;`, by which its arrival is checked.
"""

import itertools
import json
import random
import time

from podlight.model import console
from podlight.model.attempt import AttemptId
from tests.servers.kube_api import make_pod, make_task_pod
from tests.support.node import WORKER, PodLog, framed, records

_WORDS = [
    "loaded",
    "rows",
    "from",
    "into",
    "table",
    "partition",
    "bucket",
    "request",
    "finished",
    "retrying",
    "upload",
    "schema",
    "column",
    "warehouse",
    "query",
    "batch",
    "offset",
    "customer",
    "orders",
    "events",
    "staging",
    "the",
    "of",
    "for",
    "with",
    "in",
    "is",
    "größe",
]
_FILES = ("taskinstance.py", "python.py", "logging_mixin.py", "hooks.py", "load_orders.py")


class Printer:
    """Makes up one attempt's lines, with messages of about *length* bytes."""

    def __init__(self, seed, length, numbers):
        self._random = random.Random(seed)
        self._numbers = numbers
        self._as_json = seed % 2
        self._phrases = [self._phrase(length) for _ in range(200)]
        self.version = "3.4.1" if self._as_json else "2.11.2"

    def lines(self, nanos):
        """The next line, or all the lines of a traceback."""
        roll = self._random.random()
        if roll < 0.0005 and not self._as_json:
            frames = [f'  File "/opt/{name}", line 7, in run{self._tag()}' for name in _FILES]
            return ["Traceback (most recent call last):", *frames, f"KeyError:{self._tag()}"]
        message = self._random.choice(self._phrases)
        if roll > 0.99965:
            message = " ".join(self._random.choices(_WORDS, k=3000))
        message = f"{message} {self._random.getrandbits(32):x}{self._tag()}"
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(nanos // 10**9))
        file = self._random.choice(_FILES)
        if not self._as_json:
            return [f"[{moment}.{nanos // 10**6 % 1000:03}+0000] {{{file}:190}} INFO - {message}"]
        stamp = f"{moment}.{nanos // 1000 % 10**6:06}Z"
        line = {"timestamp": stamp, "level": "info", "event": message, "logger": "task.stdout"}
        return [json.dumps(line, ensure_ascii=False, separators=(",", ":"))]

    def _phrase(self, length):
        count = max(round(self._random.expovariate(7 / length)), 1)
        return " ".join(self._random.choices(_WORDS, k=count))

    def _tag(self):
        return f" n={next(self._numbers)};"


class Corpus:
    """Logs under `folder/pods`, linked from `folder/containers` as a kubelet does."""

    def __init__(self, folder, pods, attempts_each=0, seed=1, length=48):
        """With *attempts_each*, the pods are shared workers that run so many attempts at once."""
        self.folder = folder
        self.logs = []
        self._numbers = itertools.count()
        self._random = random.Random(seed)
        (folder / "containers").mkdir(parents=True)
        for number in range(pods):
            owners = [self._attempt(number, slot) for slot in range(attempts_each or 1)]
            printers = [
                Printer(seed * 10**6 + number * 101 + slot, length, self._numbers)
                for slot in range(len(owners))
            ]
            if attempts_each:
                pod = make_pod(f"airflow-worker-{number}", labels=WORKER)
                heads = [console.format_head("line", owner) for owner in owners]
                hello = framed("hello", None, "worker")
            else:
                name = f"etl-load-{number}-{self._random.getrandbits(32):08x}"
                pod = make_task_pod(name, owners[0], version=printers[0].version)
                pod["metadata"]["annotations"] |= owners[0].fields()
                heads, hello = [b""], framed("hello", owners[0], "")
            log = self._add(pod)
            log.print(hello, nanos=time.time_ns() - 600 * 10**9)
            self.logs.append((log, list(zip(heads, printers, strict=True))))

    def count(self):
        """How many numbered lines there are. Ask once, after the last is written."""
        return next(self._numbers)

    def write_backlog(self, lines):
        for log, writers in self.logs:
            each = lines // len(self.logs)
            start = time.time_ns() - 500 * 10**9
            times = sorted(start + self._random.randrange(400 * 10**9) for _ in range(each))
            log.write(b"".join(self.records(writers, nanos) for nanos in times))

    def records(self, writers, nanos):
        head, printer = self._random.choice(writers)
        lines = [head + line.encode() for line in printer.lines(nanos)]
        if head and len(lines[0]) >= console.MAX_WRITE:
            lines = [piece[:-1] for piece in console.split_record(lines[0], b"%d" % nanos)]
        return b"".join(records(line, nanos + at * 1000) for at, line in enumerate(lines))

    def _attempt(self, number, slot):
        run = "scheduled__2027-01-02T12:00:00+00:00"
        return AttemptId(f"etl_{number % 10}", f"load_orders_{number}", run, slot, 1)

    def _add(self, pod):
        container_id = f"{self._random.getrandbits(256):064x}"
        status = {"name": "base", "containerID": f"containerd://{container_id}"}
        pod["status"]["containerStatuses"] = [status | {"image": "apache/airflow:3.4.1"}]
        log = PodLog(self.folder / "pods", pod)
        link = f"{pod['metadata']['name']}_airflow_base-{container_id}.log"
        (self.folder / "containers" / link).symlink_to(log.path)
        return log
