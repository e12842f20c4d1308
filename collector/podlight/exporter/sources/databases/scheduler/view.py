"""One install's scheduler, poll by poll."""

import time
from collections.abc import Callable, Iterable, Iterator

import msgspec

from podlight.exporter.ingest import Ingest
from podlight.exporter.sources.databases.scheduler import gauges
from podlight.exporter.sources.databases.scheduler.feed import Feed, decode_cursor
from podlight.exporter.sources.databases.scheduler.tables import DagRun, Tables
from podlight.exporter.sources.databases.session import Session
from podlight.ledger.counters import Increment
from podlight.model.facts import Fact
from podlight.model.facts.scheduler import Scheduled
from podlight.model.metrics import Sample
from podlight.model.metrics import scheduler as metrics
from podlight.model.metrics.attempts import OTHER


class SchedulerView:
    """Polls one install's database. *on_run* is given its name and each run that finishes."""

    def __init__(self, install: str, ingest: Ingest, on_run: Callable[[str, DagRun], None]) -> None:
        self.behind = False
        """The last poll left changes unread."""
        self._install = install
        self._ingest = ingest
        self._on_run = on_run
        self._key = f"scheduler/{install}"
        self._feed: Feed | None = None
        self._histories: dict[str, gauges.DagHistory] = {}

    def reset(self) -> None:
        """Have the next poll start from the cursor in the ledger."""
        self._feed, self._histories = None, {}

    def poll(self, session: Session) -> list[Sample]:
        """Store what has changed, and return the gauges."""
        self.behind = False
        if not self._feed:
            stored = self._ingest.read_bookmark(self._key)
            self._feed = Feed(decode_cursor(stored) if stored else None)
        with session.reading():
            tables = Tables(session)
            changes = self._feed.read(tables)
            dags, groups = tables.list_dags(), tables.count_open_tasks()
            pools, health = tables.list_pools(), tables.read_health()
            shown = gauges.select_dags(dags)
            runs = (*changes.open_runs, *changes.finished_runs)
            dag_ids = (dag["dag_id"] for dag in shown)
            self._histories = gauges.update_histories(self._histories, dag_ids, runs, tables)

        # A commit that fails may yet have held, so the next poll then asks the ledger where it is.
        feed, self._feed, at = self._feed, None, time.time()
        rows = changes.attempts
        if changes.deleted_runs:
            removed = Scheduled(state="removed", ended_at=tables.now)
            open_attempts = self._ingest.list_open(self._install)
            rows = rows + [
                (one, removed)
                for one in open_attempts
                if (one.dag_id, one.run_id) in changes.deleted_runs
            ]
        facts = [Fact(install=self._install, at=at, attempt=one, body=row) for one, row in rows]
        facts += (Fact(install=self._install, at=at, body=one) for one in changes.run_rows)
        self._ingest.commit(
            facts,
            list(self._count(changes.finished_runs, {dag["dag_id"] for dag in shown})),
            {self._key: msgspec.json.encode(changes.cursor)},
        )
        feed.advance(changes)
        self._feed, self.behind = feed, changes.behind
        for run in changes.finished_runs:
            self._on_run(self._install, run)
        samples = (
            *gauges.measure_health(health, dags, changes.open_runs, tables.now),
            *gauges.measure_waiting(groups, dags, tables.now),
            *gauges.measure_pools(pools, groups),
            *gauges.measure_dags(shown, self._histories, changes.open_runs, tables.now),
        )
        return [(metric, (self._install, *labels), value) for metric, labels, value in samples]

    def _count(self, runs: Iterable[DagRun], shown: set[str]) -> Iterator[Increment]:
        for run in runs:
            labels = self._install, run.dag_id if run.dag_id in shown else OTHER
            yield metrics.DAG_RUNS, (*labels, run.state), 1
            if run.started_at and run.ended_at:
                yield metrics.DAG_RUN_SECONDS, labels, max(run.ended_at - run.started_at, 0)
