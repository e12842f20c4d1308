"""How long each page takes on a million attempts, through a real exporter on SQLite.

One DAG's 35 days go through ingest. SQL copies them to 1,780 DAGs of one install, and the user may
read them all. Then come a late run, open attempts and a mapped task of 10,000 instances.
`first` is the first response, which may leave a slow part to the page's next refresh. `whole` is
the median of five responses with every part, of which only cost and advice come from the cache.
CPU is the exporter's and the renderer's together. `--dags` sets the size, and `--folder` keeps the
ledger for the next time.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import psutil
import sqlalchemy as sa

from podlight.config.exporter import Exporter
from podlight.config.settings import Settings
from podlight.explain.links import AirflowLinks
from podlight.ledger.schema import metadata
from podlight.pages.answers import FRESH_SECONDS
from podlight.pages.site import Site
from tests.benchmarks.runs import make_mapped
from tests.pages.seeding import DAY, LATEST, fail, list_month, run_orders
from tests.pages.serving import FixedViewer, ServedPage, seed
from tests.support.exporter import InProcessExporter, run_exporter

DAGS, RUNS = 1780, 140
PAGES = [
    ("attempt", {"dag_id": "orders", "task_id": "load", "run_id": LATEST, "try_number": 1}),
    ("attempt", {"dag_id": "mapped", "task_id": "work", "run_id": "r", "map_index": 77}),
    ("attempt", {"dag_id": "mapped", "task_id": "work", "run_id": "r"}),
    ("run", {"dag_id": "orders", "run_id": LATEST}),
    ("run", {"dag_id": "mapped", "run_id": "r"}),
    ("task", {"dag_id": "orders", "task_id": "load"}),
    ("task", {"dag_id": "mapped", "task_id": "work"}),
    ("dag", {"dag_id": "orders"}),
    ("dag", {"dag_id": "mapped"}),
    ("home", {}),
]


def copy_dag(connection, dags):
    """Give each copy of a row its DAG's number in its keys."""
    numbers = f"(WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT {dags}) "
    for table in metadata.sorted_tables:
        if "dag_id" not in table.c and table.name not in ("records", "costs", "day_costs"):
            continue
        if table.name == "tallies":
            continue
        values = [
            "dag_id || '_' || n"
            if one.name == "dag_id"
            else f'CAST("{one.name}" || n AS BLOB)'
            if one.primary_key and isinstance(one.type, sa.LargeBinary)
            else f'"{one.name}"'
            for one in table.c
        ]
        names = ", ".join(f'"{one.name}"' for one in table.c)
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({names}) SELECT {', '.join(values)} "
            f"FROM {table.name} CROSS JOIN {numbers} SELECT n FROM c)"
        )


def fill(exporter, dags):
    exporter.now, dice = (now := time.time()), random.Random(1)
    starts = [now - (RUNS + 1 - number) * DAY / 4.2 for number in range(RUNS)]
    failures = [fail(starts[-number], "orders", f"t{number}", "refused") for number in (9, 2)]
    seed(exporter, [*(run_orders(at, f"r{at:.0f}", dice=dice) for at in starts), *failures])
    with exporter.ledger.write() as transaction:
        transaction.connection.exec_driver_sql("PRAGMA cache_size = -500000")
        copy_dag(transaction.connection, dags)
    seed(exporter, [*list_month(now, days=0), make_mapped("r", now - 5000, 600)])


def measure(site, viewer, exporter):
    def read_clocks():
        return time.monotonic(), time.process_time() + sum(exporter.cpu_times()[:2])

    def time_call(call, *arguments):
        before = read_clocks()
        call(*arguments)
        return [1000 * (after - then) for after, then in zip(read_clocks(), before, strict=True)]

    def open_whole(page, parameters):
        shown = ServedPage(site, viewer, page, **parameters)
        assert (shown.status, "not available" in shown.text) == (200, False), shown.text

    firsts, rounds = [], []
    for page, parameters in PAGES:
        firsts.append(time_call(site.serve_page, page, urlencode(parameters), viewer)[0])
        open_whole(page, parameters)
    for _ in range(5):
        time.sleep(FRESH_SECONDS + 0.1)
        rounds.append([time_call(open_whole, *one) for one in PAGES])
    for (page, parameters), first, *whole in zip(PAGES, firsts, *rounds, strict=True):
        clock, cpu = map(median, zip(*whole, strict=True))
        print(f"{first:6.0f}{clock:7.0f}{cpu:7.0f}  {page} {urlencode(parameters)[:60]}")


def main(folder, dags):
    with InProcessExporter(folder) as in_process:
        if not in_process.attempts():
            fill(in_process, dags)
        with in_process.ledger.read() as connection:
            count = connection.scalar(sa.text("SELECT count(*) FROM attempts"))
    viewer = FixedViewer("orders", "mapped", *(f"orders_{n + 1}" for n in range(dags)))
    print(f"{count:,} attempts\n first  whole    CPU  (ms)", flush=True)
    with run_exporter(folder, state_dir=str(folder)) as exporter:
        settings = Settings(install="airflow", exporter=Exporter(url=exporter.url))
        site = Site(settings, AirflowLinks("", "3.4"))
        measure(site, viewer, psutil.Process(exporter.process.pid))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dags", type=int, default=DAGS)
    parser.add_argument("--folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(options.folder or scratch), options.dags)
