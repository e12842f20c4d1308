"""One poll of the scheduler's view on a million task rows, beside one scan of that table.

Arguments: `postgres` (the default) or `mariadb`, and any of 2.11, 3.1 and 3.4 (by default, all).
"""

import statistics
import sys
import time
from contextlib import closing

from podlight.config.databases import Login
from podlight.exporter.sources.databases.scheduler.feed import ROW_LAG_SECONDS
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.exporter.sources.databases.session import Session
from tests.exporter.databases.airflow_tables import VERSIONS
from tests.exporter.databases.large_metadata import CountingSession, LargeMetadata
from tests.exporter.databases.recorder import Recorder
from tests.servers.databases import run_mariadb, run_postgres

TASKS, DAGS, RUNNING, POLLS = 1_000_000, 200, 100, 5
SERVERS = {"postgres": run_postgres, "mariadb": run_mariadb}


def clock(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return (time.perf_counter() - began) * 1000


def measure(server, version):
    airflow = LargeMetadata(server, version, TASKS, DAGS, RUNNING)
    ledger, polls = Recorder(), []
    view = SchedulerView("pay", ledger, lambda *_: None)
    with closing(Session(Login(url=airflow.url), 120)) as session:
        first = clock(view.poll, session)
        for _ in range(POLLS):
            airflow.advance()
            time.sleep(ROW_LAG_SECONDS / 2)  # So that each change is read twice, as it is in use.
            polls.append(clock(view.poll, session))
    with closing(CountingSession(airflow.url)) as session:
        airflow.advance()
        view.poll(session)
    assert len(ledger.facts) == RUNNING * (20 + POLLS + 1)
    sql = "SELECT count(*) FROM task_instance WHERE updated_at > now()"
    scan = min(clock(server.execute, sql, database=airflow.name) for _ in range(2))
    poll = statistics.median(polls)
    print(
        f"{server.scheme}, Airflow {version}: poll {poll:.0f} ms ({poll / scan:.2f} of a scan), "
        f"{session.rows_read:,} rows read; first poll {first:.0f} ms",
        flush=True,
    )
    return poll < 100 and session.rows_read < TASKS / 20


def main():
    results = []
    for name in [one for one in SERVERS if one in sys.argv] or ["postgres"]:
        for version in [one for one in VERSIONS if one in sys.argv] or VERSIONS:
            with SERVERS[name]() as server:
                server.execute("CREATE USER monitor")
                results.append(measure(server, version))
    if not all(results):
        sys.exit("a poll took 100 ms or more, or read too much")


if __name__ == "__main__":
    main()
