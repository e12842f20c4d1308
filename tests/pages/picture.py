"""Takes the README's picture of a page in real Airflow, from seeded data: `make page-picture`."""

import random
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tests.pages.browsing import TOKEN, open_airflow
from tests.pages.seeding import DAY, GRAPH, kill_load, run_orders
from tests.support.runs import RunFacts

PICTURE = Path(__file__).parents[2] / "docs/images/page.png"


def name_run(at):
    return f"{datetime.fromtimestamp(at, UTC):daily_%Y-%m-%d}"


def list_runs(now):
    """Twelve usual days, and a run whose `load` has just run out of memory."""
    starts, dice = [now - 600 - day * DAY for day in range(12, 0, -1)], random.Random(4)
    last = RunFacts(GRAPH, name_run(now - 600), now - 600, "orders", owner="ann")
    at = last.task("extract", 2, 240, node=20)
    last.task("audit", at + 1, 200, node=15)
    kill_load(last, at + 1, {"dag_hash": "9c41e7"})
    return [*(run_orders(start, name_run(start), dice=dice) for start in starts), last]


def copy_states(setup):
    """Give Airflow's rows the ledger's states and times, so that its grid agrees with the page."""

    def format_time(at):
        return at and f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S.%f}"

    with closing(sqlite3.connect(setup.airflow.home / "airflow.db")) as database, database:
        for one in setup.exporter.attempts(TOKEN, limit=100):
            state = "up_for_retry" if one.will_retry else one.state
            times = format_time(one.started_at), format_time(one.ended_at), one.duration
            database.execute(
                "update task_instance set state = ?, start_date = ?, end_date = ?, duration = ?, "
                "try_number = 1 where run_id = ? and task_id = ?",
                (state, *times, one.attempt.run_id, one.attempt.task_id),
            )
        for run in setup.exporter.request("GET", "/v1/runs", TOKEN).json()["runs"]:
            start, end = format_time(run["started_at"]), format_time(run["ended_at"])
            database.execute(
                "update dag_run set state = ?, run_after = ?, start_date = ?, end_date = ? "
                "where run_id = ?",
                (run["state"], start, start, end, run["run_id"]),
            )


def main(folder):
    runs = list_runs(time.time())
    with open_airflow(folder, "3.4", runs, [("load", one.run) for one in runs[-4:]]) as setup:
        copy_states(setup)
        user = setup.user
        user.log_in("admin")
        user.browser.resize(1560, 1200)
        user.open_attempt(runs[-1].run, "load")
        user.see("Against earlier runs")
        user.see("audit", within="grid")
        PICTURE.write_bytes(user.browser.screenshot())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        main(Path(scratch))
