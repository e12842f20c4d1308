"""Each DAG's last success and latest scheduled runs: read once, then kept up by the feed."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from podlight.exporter.sources.databases.scheduler.tables import DagRun, Tables

WARM_UP_SECONDS = 1
"""What one poll may spend on DAGs that it has not met."""


@dataclass(slots=True)
class DagHistory:
    last_success: float | None = None
    dues: tuple[float, ...] = ()
    """When its two latest scheduled runs were due, oldest first."""
    delay: tuple[float, float] | None = None
    """When its latest scheduled run to start did so, and how late."""

    def note(self, run: DagRun) -> None:
        if run.state == "success" and run.ended_at:
            self.last_success = max(self.last_success or 0, run.ended_at)
        if run.run_type == "scheduled" and run.run_after:
            self.dues = tuple(sorted({*self.dues, run.run_after})[-2:])
            # A cleared run starts again, which is no delay of the scheduler's.
            if run.started_at and not run.cleared:
                delay = run.started_at, max(run.started_at - run.run_after, 0)
                self.delay = max(self.delay or delay, delay)


def update_histories(
    old: dict[str, DagHistory], dag_ids: Iterable[str], runs: Iterable[DagRun], tables: Tables
) -> dict[str, DagHistory]:
    """The histories of *dag_ids*, less those that this poll had no time to read."""
    histories = {}
    deadline = time.monotonic() + WARM_UP_SECONDS
    for dag_id in dag_ids:
        if dag_id in old:
            histories[dag_id] = old[dag_id]
        elif time.monotonic() < deadline:
            histories[dag_id] = history = DagHistory(tables.find_last_success(dag_id))
            for run in tables.list_latest_scheduled_runs(dag_id):
                history.note(run)
    for run in runs:
        if run.dag_id in histories:
            histories[run.dag_id].note(run)
    return histories
