"""Times `podlight report` over a million attempts in its week: `make bench-report [ARGS=count]`.

The attempts go straight into the cost tables, which are all that a report reads. They are of
2,000 tasks. Nearly all are short and on one queue, so the warm-worker replay has the most to do.
"""

import json
import multiprocessing
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from podlight.explain.samples import CODES, AttemptSample, pack_sample
from podlight.tracker.advice import take_sample
from podlight.tracker.cost.charges import charge_attempt
from podlight.tracker.cost.store import CostStore
from tests.support.exporter import InProcessExporter
from tests.tracker.seeding import ON_DEMAND, SPOT, WEEK, make_summary

TASKS = 2000
BATCH = 20_000
SLACK_SECONDS = 3600


def make_patterns(prices, rng):
    """For each task, a few charges that differ in size, outcome and node."""
    for task in range(TASKS):
        for variant in range(10):
            summary = make_summary(
                0,
                f"task_{task % 20}",
                dag=f"dag_{task // 20}",
                seconds=rng.uniform(5, 300 if task % 50 else 3000),
                peak=rng.uniform(0.3, 1.5),
                cause=None if variant else "exception",
                node=SPOT if variant % 2 else ON_DEMAND,
                owner=f"owner_{task % 30}",
            )
            sample = AttemptSample(*struct.unpack(f"<{CODES}", take_sample(summary, prices)))
            yield charge_attempt(summary, prices, None), sample


def seed(in_process, count):
    rng, store = random.Random(1), CostStore(in_process.settings.tracker)
    patterns = list(make_patterns(store.prices, rng))
    since, step = time.time() - WEEK + SLACK_SECONDS, (WEEK - SLACK_SECONDS) / count
    for start in range(0, count, BATCH):
        charges = {}
        for number in range(start, min(start + BATCH, count)):
            (charge, sample), at = rng.choice(patterns), since + number * step
            packed = pack_sample(*sample._replace(arrived_at=at - sample.held_seconds))
            charges[number.to_bytes(16)] = charge._replace(at=at, sample=packed)
        with in_process.ledger.write() as transaction:
            store.replace(transaction.connection, {}, charges)


def measure(folder, *arguments):
    env = {**os.environ, "PODLIGHT_STATE_DIR": str(folder)}
    began = time.monotonic()
    command = [sys.executable, "-m", "podlight", *map(str, arguments)]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB at most"


def fill(folder, count):
    with InProcessExporter(folder) as in_process:
        seed(in_process, count)


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child starts with its parent's peak of memory, so the parent must stay small.
        filler = multiprocessing.Process(target=fill, args=(folder, count))
        filler.start()
        filler.join()
        print(f"{count:,} attempts, {(folder / 'ledger.db').stat().st_size >> 20} MiB of ledger")
        for form in ("html", "json"):
            print(f"{form}: {measure(folder, 'report', '-o', folder / f'report.{form}')}")
        report = json.loads((folder / "report.json").read_text())
        assert report["period"]["totals"]["attempts"] == count
        print(f"replayed: {sum(pool['attempts'] for pool in report['advice']['warm_pools']):,}")


if __name__ == "__main__":
    main()
