"""How long each question takes on the command line on a large ledger, start-up included.

The ledger has 35 days of 5,000 tasks in 500 DAGs and 50 installs, with one failure in 50 and a Glue
run for one attempt in 100. It is asked as SQLite, as PostgreSQL, and through an exporter on each.

The newest 20,000 attempts are written as the exporter writes them, and the database copies them
back through time. To keep that quick, it copies records, which are only ever read by key, for the
tenth of the attempts that a question can return, and the history of only the DAG that is asked.
"""

import argparse
import random
import resource
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.demo.small_airflow import inherit_environment
from podlight.ledger import records, runs
from podlight.ledger.glue import save_glue_run
from podlight.ledger.schema import metadata
from podlight.model.evaluation import Progress
from podlight.model.glue import GlueRun
from podlight.model.runs.record import RunName
from podlight.tracker.baselines import record_successes
from podlight.tracker.errors.recording import record_failures
from tests.benchmarks import image
from tests.servers.databases import run_postgres
from tests.support.exporter import InProcessExporter, run_exporter
from tests.support.facts import MIB, PodFacts, make_attempt, merge_all, summarize_pods

RECORDS, TASKS, INSTALLS, BATCH, DAYS = 1_000_000, 5000, 50, 20_000, 35
RUN = "scheduled__2027-01-02T12:00:00+00:00-3"
QUESTIONS = {
    "attempts": 50,
    "attempts dag_7": 50,
    "attempts --install team-7 --state failed": 50,
    f"attempts --run {RUN}": 50,
    "attempts --cause evicted": 0,
    "attempts --state running": 0,
    "attempts --state skipped --install team-7": 0,
    "attempts --install mistyped": 0,
    "attempts --run mistyped --state failed": 0,
    f"attempts --run {RUN} --try 1 --state skipped --since 40d": 0,
    "attempts --state failed --until 20d": 50,
    "attempts --owner mistyped": 0,
    "attempts --sort memory": 50,
    "attempts --sort cpu --since 30d": 50,
    "attempts --sort duration --install team-7 --state success": 50,
    "explain dag_7 transform_orders_7": 5,
    f"explain dag_7 transform_orders_7 --run {RUN} --try 1": 5,
    "explain dag_7": 5,
    "runs": 50,
    "runs dag_7": 50,
    "runs --state failed --install team-7": 50,
    "runs --late": 0,
    "errors": 50,
    "errors --since 35d": 50,
    "errors dag_7": 1,
    "jobs": 50,
    "jobs --state failed": 0,
}
"""Each with the fewest lines that it must print."""


def make_model(story):
    attempts, pods = merge_all(story.facts)
    return attempts[story.attempt], pods[story.ref.uid], summarize_pods(story)


def write_newest(exporter, span):
    """Write `BATCH` attempts that cover *span* seconds, each with figures of its own to sort by."""
    models = make_model(PodFacts().whole()), make_model(PodFacts().out_of_memory())
    dice, first, changes, pods = random.Random(6), exporter.now - span - 3600, [], {}
    for number in range(BATCH):
        record, pod, summary = models[dice.random() < 0.02 or number == 507]
        task, uid = number % TASKS, f"{dice.getrandbits(144):036x}"
        install, began = f"team-{task % INSTALLS}", first + number * span / BATCH
        run = f"{RUN[:-1]}{number // TASKS}"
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
        pods[records.make_pod_key(install, uid)] = pod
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
        key, progress = records.make_key(install, attempt), Progress(settled=True)
        changes.append(records.Change(key, record, {}, summary, progress, settles=True))
    summaries = {one.key: one.summary for one in changes}
    names = {RunName(s.install, s.attempt.dag_id, s.attempt.run_id) for s in summaries.values()}
    with exporter.ledger.write() as transaction:
        connection = transaction.connection
        records.save_pods(connection, pods)
        records.save_records(connection, changes)
        records.index_attempts(connection, summaries)
        record_failures(transaction, changes)
        own = [one for one in changes if one.summary.attempt.dag_id == "dag_7"]
        record_successes(connection, exporter.settings, own)
        runs.mark_due(connection, dict.fromkeys(names, 0))
        for change in changes[::100]:
            save_glue_run(connection, make_glue_run(change.summary), change.key, "")
    exporter.now += 2 * 86400  # By then every run counts as ended.
    while count_rows(exporter, "runs") < len(names):
        exporter.run_jobs("runs")


def make_glue_run(summary):
    ids = dict.fromkeys(("run_id", "first_run_id"), f"jr_{summary.began_at}")
    times = {"started_at": summary.began_at, "ended_at": summary.ended_at, "checked_at": 0}
    place = {"account": "main", "region": "eu-west-1", "url": "", "install": summary.install}
    return GlueRun(
        job="orders", state="SUCCEEDED", attempt=summary.attempt, **ids, **times, **place
    )


def count_rows(exporter, name):
    with exporter.ledger.read() as connection:
        return connection.scalar(sa.text(f"SELECT count(*) FROM {name}"))


def copy_back(connection, copies, span):
    """Add so many copies of what the ledger holds, the oldest first and each *span* apart."""
    run = connection.exec_driver_sql
    run("CREATE TEMPORARY TABLE copies (prefix BYTEA, suffix TEXT, age FLOAT, scale FLOAT)")
    dice = random.Random(7)
    connection.execute(
        sa.text("INSERT INTO copies VALUES (:prefix, :suffix, :age, :scale)"),
        [
            {"prefix": (copies - n).to_bytes(2), "suffix": f"-{n}", "age": n * span}
            | {"scale": dice.uniform(0.99, 1.01)}
            for n in range(copies, 0, -1)
        ],
    )
    blob = "BLOB" if connection.dialect.name == "sqlite" else "BYTEA"
    changed = {"key": f"CAST(prefix || key AS {blob})", "run_id": "run_id || suffix"}
    for name in ("began_at", "started_at", "ended_at", "scheduled_for"):
        changed[name] = f"{name} - age"
    for name in ("duration", "cpu_seconds", "peak_memory_bytes"):
        changed[name] = f"{name} * scale"
    returned = (
        "WHERE key IN (SELECT key FROM attempts WHERE state <> 'success' OR dag_id = 'dag_7' "
        f"OR duration > 400 OR cpu_seconds > 87 OR peak_memory_bytes > {4000 * MIB})"
    )
    for table in ("records", "attempts", "runs", "error_attempts", "task_runs", "glue_runs"):
        names = metadata.tables[table].c.keys()
        where = returned if table == "records" else ""
        run(f"CREATE TEMPORARY TABLE newest AS SELECT * FROM {table} {where}")
        indexes = run(LIST_INDEXES[connection.dialect.name].format(table)).all()
        for name, _ in indexes:
            run(f"DROP INDEX {name}")
        columns, values = ", ".join(names), ", ".join(changed.get(one, one) for one in names)
        run(f"INSERT INTO {table} ({columns}) SELECT {values} FROM copies CROSS JOIN newest")
        for _, create in indexes:
            run(create)
        run("DROP TABLE newest")
    run(f"UPDATE error_tasks SET first_at = first_at - {copies * span}")
    run("UPDATE error_tasks SET returned_at = first_at")


LIST_INDEXES = {
    "sqlite": "SELECT name, sql FROM sqlite_master "
    "WHERE type = 'index' AND tbl_name = '{}' AND sql IS NOT NULL",
    "postgresql": "SELECT indexname, indexdef FROM pg_indexes "
    "WHERE tablename = '{}' AND right(indexname, 5) <> '_pkey'",
}


def fill(folder, url, count):
    with InProcessExporter(folder, url) as exporter:
        if not exporter.attempts():
            exporter.now, span = time.time(), DAYS * 86400 * BATCH / count
            write_newest(exporter, span)
            with exporter.ledger.write() as transaction:
                copy_back(transaction.connection, count // BATCH - 1, span)


def time_command(question, env):
    """Return the seconds on the clock, the command's own seconds of CPU, and what it printed."""
    command = [image.PYTHON, "-m", "podlight", *question.split()]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run(command, env=inherit_environment() | env, capture_output=True, text=True)
    clock, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert not done.returncode, (question, done.stderr)
    return clock, sum(after[:2]) - sum(before[:2]), done.stdout


def time_questions(repeats, **env):
    cells = []
    for question, lines in QUESTIONS.items():
        clock, cpu, printed = zip(
            *(time_command(question, env) for _ in range(repeats)), strict=True
        )
        assert printed[0].count("\n") >= lines, (question, printed[0])
        cells.append(f"{min(clock):.2f} ({min(cpu):.2f})")
    return cells


def measure(database, folder, count, repeats):
    """Return a column for the database itself, and one for an exporter on it."""
    with ExitStack() as stack:
        server = stack.enter_context(run_postgres()) if database == "postgres" else None
        url = server.url() if server else ""
        fill(folder, url, count)
        if server:
            server.execute("VACUUM ANALYZE")  # As autovacuum would have, over those days.
        place = {"PODLIGHT_STATE_DIR": str(folder), "PODLIGHT_EXPORTER__LEDGER_URL": url}
        direct = time_questions(repeats, **place)
        settings = {"ledger_url": url, "retention_days": 100}
        with run_exporter(folder, state_dir=str(folder), exporter=settings) as exporter:
            remote = time_questions(repeats, PODLIGHT_EXPORTER__URL=exporter.url)
    return {database: direct, f"{database} API": remote}


def main(folder, count, databases, repeats):
    image.compile_source()
    columns = {}
    for database in databases:
        columns |= measure(database, folder, count, repeats)
    print(f"{count:,} attempts: seconds (and the command's own CPU seconds), best of {repeats}")
    print(*(f"{name:>13}" for name in columns))
    for question, *cells in zip(QUESTIONS, *columns.values(), strict=True):
        print(*(f"{cell:>13}" for cell in cells), "", question)


if __name__ == "__main__":
    both = ["sqlite", "postgres"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=RECORDS)
    parser.add_argument("--databases", nargs="+", choices=both, default=both)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="Keeps the SQLite ledger for the next run.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.folder or Path(scratch), given.attempts, given.databases, given.repeats)
