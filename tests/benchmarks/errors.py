"""How long `podlight errors` takes on a million attempts, start-up included.

The ledger has 35 days of 5,000 tasks in 50 installs. Each task has two errors of its own, and three
that many tasks share. The argument is the share of attempts that failed: 0.05 unless given. Of the
successes only the index is written, as `errors` never reads their records.
A second argument is a folder to keep the ledger in.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from podlight.ledger.records import Change, index_attempts, make_key, save_records
from podlight.model.evaluation import Progress
from podlight.model.summary import summarize
from podlight.tracker.errors.recording import record_failures
from tests.benchmarks import image
from tests.benchmarks.ledger import BATCH, DAYS, INSTALLS, RECORDS, TASKS, make_model, time_command
from tests.support.exporter import InProcessExporter, run_exporter
from tests.support.facts import PodFacts, make_attempt

QUESTIONS = ["errors", "errors --since 35d", "errors --install team-7", "errors dag_7"]
SHARED = [
    "connection to 10.0.{}.7 refused",
    "503 Server Error: Service Unavailable for url: https://api.example.com/v1/{}",
    "deadlock detected in process {}",
]


def fill(in_process, share):
    """Return the CPU time that grouping took for each failure."""
    failed = make_model(PodFacts().up().started().ended(state="failed", error_type="OSError"))[0]
    success = make_model(PodFacts().whole())[2]
    dice, first = random.Random(6), time.time() - DAYS * 86400
    spent = failures = 0
    for start in range(0, RECORDS, BATCH):
        changes, summaries = [], {}
        for number in range(start, start + BATCH):
            task, at = number % TASKS, first + number * DAYS * 86400 / RECORDS
            attempt = make_attempt(f"load_{task}", f"r{number // TASKS}", dag=f"dag_{task % 500}")
            ids = {"install": f"team-{task % INSTALLS}", "attempt": attempt}
            key, summary = make_key(*ids.values()), replace(success, **ids)
            if is_failure := dice.random() < share:
                error = dice.choice([*SHARED, "", "failed"]).format(dice.randrange(250))
                (process,) = failed.processes
                process = replace(process, ended=replace(process.ended, error=error))
                record = replace(failed, **ids, pods={}, processes=(process,))
                summary = summarize(record, {})
            summaries[key] = summary = replace(summary, began_at=at, ended_at=at + 1)
            if is_failure:
                changes.append(Change(key, record, {}, summary, Progress(settled=True), False))
        with in_process.ledger.write() as transaction:
            save_records(transaction.connection, changes)
            index_attempts(transaction.connection, summaries)
            before = time.process_time()
            record_failures(transaction, changes)
            spent, failures = spent + time.process_time() - before, failures + len(changes)
    return spent / failures


def time_questions(name, **env):
    for question in QUESTIONS:
        clock, cpu, printed = zip(*(time_command(question, env) for _ in range(3)), strict=True)
        assert "OSError" in printed[0]
        print(f"{name:9}{min(clock):6.2f} s {min(cpu):6.2f} CPU-s  {question}", flush=True)


def main(folder, share):
    image.compile_source()
    with InProcessExporter(folder) as in_process:
        if not in_process.attempts():
            print(f"{fill(in_process, share) * 1e6:.0f} µs of CPU to group a failure", flush=True)
    time_questions("SQLite", PODLIGHT_STATE_DIR=str(folder))
    with run_exporter(folder, state_dir=str(folder)) as exporter:
        time_questions("Exporter", PODLIGHT_EXPORTER__URL=exporter.url)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        share, folder = [*sys.argv[1:], *("0.05", scratch)[len(sys.argv) - 1 :]]
        main(Path(folder), float(share))
