"""How long `podlight attempts` and `podlight explain` take on a million records, start-up included.

The ledger has 35 days of 5,000 tasks in 50 installs, one pod for each attempt and one failure in
50. It is asked as SQLite, through an exporter on that file, and as PostgreSQL. Give a folder to
keep the SQLite one in for the next run.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from podlight.ledger.records import (
    Change,
    index_attempts,
    make_key,
    make_pod_key,
    save_pods,
    save_records,
)
from podlight.model.evaluation import Progress
from tests.servers.databases import run_postgres
from tests.support.exporter import InProcessExporter, run_command, run_exporter
from tests.support.facts import MIB, PodFacts, make_attempt, merge_all, summarize_pods

RECORDS, TASKS, INSTALLS, BATCH, DAYS = 1_000_000, 5000, 50, 20_000, 35
QUESTIONS = [
    "attempts",
    "attempts dag_7",
    "attempts --install team-7 --state failed",
    "attempts --run scheduled__2027-01-02T12:00:00+00:00-3",
    "attempts --cause evicted",
    "attempts --state skipped --install team-7",
    "attempts --run mistyped --state failed",
    "attempts --run scheduled__2027-01-02T12:00:00+00:00-3 --try 1 --state skipped --since 40d",
    "attempts --sort memory",
    "attempts --sort cpu --since 30d",
    "attempts --sort duration --install team-7 --state success",
    "explain dag_7 transform_orders_7",
    "explain dag_7 transform_orders_7 --run scheduled__2027-01-02T12:00:00+00:00-3 --try 1",
]


def make_model(story):
    attempts, pods = merge_all(story.facts)
    return attempts[story.attempt], pods[story.ref.uid], summarize_pods(story)


def fill(in_process):
    """Copies of two attempts under a million keys, each with figures of its own to sort by."""
    models = make_model(PodFacts().whole()), make_model(PodFacts().out_of_memory())
    dice, first = random.Random(6), time.time() - DAYS * 86400
    for start in range(0, RECORDS, BATCH):
        changes, pods = [], {}
        for number in range(start, start + BATCH):
            record, pod, summary = models[dice.random() < 0.02]
            task, uid = number % TASKS, f"{dice.getrandbits(144):036x}"
            install, began = f"team-{task % INSTALLS}", first + number * DAYS * 86400 / RECORDS
            run = f"scheduled__2027-01-02T12:00:00+00:00-{number // TASKS}"
            attempt = make_attempt(f"transform_orders_{task}", run, dag=f"dag_{task % 500}")
            record = replace(
                record,
                install=install,
                attempt=attempt,
                pods={uid: began},
                processes=tuple(replace(one, pod_uid=uid) for one in record.processes),
                segments=tuple(replace(one, pod_uid=uid) for one in record.segments),
            )
            ref = replace(pod.ref, uid=uid)
            pod = replace(pod, install=install, ref=ref, attempts=((began, attempt),))
            pods[make_pod_key(install, uid)] = pod
            peak = dice.randrange(4096 * MIB)
            summary = replace(
                summary,
                install=install,
                attempt=attempt,
                began_at=began,
                started_at=began,
                ended_at=began + dice.expovariate(0.01),
                used=replace(summary.used, cpu_seconds=dice.random() * 90, peak_memory_bytes=peak),
            )
            key, progress = make_key(install, attempt), Progress(settled=True)
            changes.append(Change(key, record, {}, summary, progress, settles=False))
        with in_process.ledger.write() as transaction:
            save_pods(transaction.connection, pods)
            save_records(transaction.connection, changes)
            index_attempts(transaction.connection, {one.key: one.summary for one in changes})


def time_command(question, env):
    start = time.monotonic()
    run_command(*question.split(), env={**env, "PYTHONDONTWRITEBYTECODE": ""}, check=True)
    return time.monotonic() - start


def time_questions(**env):
    return [min(time_command(question, env) for _ in range(3)) for question in QUESTIONS]


def main(folder):
    with InProcessExporter(folder) as in_process:
        if not in_process.attempts():
            fill(in_process)
    print(f"{(folder / 'ledger.db').stat().st_size / RECORDS:.0f} bytes for each attempt")
    columns = {"SQLite": time_questions(PODLIGHT_STATE_DIR=str(folder))}
    with run_exporter(folder, state_dir=str(folder)) as exporter:
        columns["Exporter"] = time_questions(PODLIGHT_EXPORTER__URL=exporter.url)
    with run_postgres() as server:
        with InProcessExporter(folder, server.url()) as in_process:
            fill(in_process)
        server.execute("VACUUM ANALYZE")  # As autovacuum would have, over those days.
        columns["Postgres"] = time_questions(PODLIGHT_EXPORTER__LEDGER_URL=server.url())

    print(*(f"{name:>8}" for name in columns), " seconds, best of 3")
    for question, *times in zip(QUESTIONS, *columns.values(), strict=True):
        print(*(f"{seconds:8.2f}" for seconds in times), "", question)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
