"""Keeps the summaries of runs up to date with their attempts, and counts each run as it ends."""

from collections.abc import Iterator, Sequence

from podlight.exporter.ingest import Ingest
from podlight.exporter.isolation import isolate_failures
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import runs as stored
from podlight.ledger.counters import Increment
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.metrics import runs as metrics
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.record import RunName, RunRecord, RunSummary
from podlight.model.runs.summary import HISTORY_RUNS, compare_run, select_usual_runs, summarize_run
from podlight.tracker.runs import load_contexts
from podlight.tracker.storage import keep_first_time

_BATCH = 200
_BATCHES_AT_ONCE = 10
_RECHECK_SECONDS = 3600
_EXPANSION_SECONDS = 60
"""A mapped task or a loop may go on after a pause, so their runs are counted this much later."""


class RunUpdater:
    """Summarizes the runs that ingest has marked as due. `run` is a background job."""

    def __init__(self, ledger: Ledger, ingest: Ingest, stats: SelfMetrics) -> None:
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        with ledger.write() as transaction:
            self._counted_since = keep_first_time(transaction, "runs")

    def run(self) -> None:
        for _ in range(_BATCHES_AT_ONCE):
            with self._ledger.read() as connection:
                due = stored.list_due(connection, self._ledger.clock(), _BATCH)
            isolate_failures(due, self._update, self._postpone)
            if len(due) < _BATCH:
                return

    def _postpone(self, name: RunName, error: Exception) -> None:
        self._stats.report("runs", error)
        with self._ledger.write() as transaction:
            stored.mark_due(transaction.connection, {name: transaction.now + _RECHECK_SECONDS})

    def _update(self, names: Sequence[RunName]) -> None:
        with self._ledger.write() as transaction:
            connection = transaction.connection
            stored.unmark_due(connection, names)
            old = stored.load_progress(connection, names)
            busy = {
                (one.install, one.attempt.dag_id, one.attempt.run_id)
                for one in self._ingest.snapshot.list_attempts()
            }
            # A run with an open attempt still runs, so its attempts need not be loaded.
            running = {name for (name, _), (state, _) in old.items() if state == "running"}
            running &= busy
            wanted = [name for name in names if name not in running]
            records = [
                one for some in stored.load_records(connection, wanted).values() for one in some
            ]
            self._save(transaction, records, old)

    def _save(
        self,
        transaction: Transaction,
        records: Sequence[RunRecord],
        old: dict[tuple[RunName, int], tuple[str, bool]],
    ) -> None:
        connection, now = transaction.connection, transaction.now
        contexts = load_contexts(connection, records)
        summarized = [
            (record, *summarize_run(record, RunDependencies(record), context, now))
            for record, context in zip(records, contexts, strict=True)
        ]
        summarized.sort(key=lambda one: one[1].started_at)
        rows, due, increments = [], {}, list[Increment]()
        history: dict[tuple[str, str], list[RunSummary]] = {}
        for record, run, due_at in summarized:
            if (earlier := history.get(run.name[:2])) is None:
                earlier = history[run.name[:2]] = stored.list_earlier_successes(connection, run)
            if not run.cleared:
                run = compare_run(run, select_usual_runs(run, earlier), now)
            if run.state == "success" and not run.cleared:
                earlier[:] = [run, *earlier[: HISTORY_RUNS - 1]]
            _, counted = old.get((run.name, run.execution), ("", False))
            if run.ended_at and not counted:
                expands = any(task.mapped_by or task.loop_gate for task in record.graph.values())
                if expands and run.ended_at + _EXPANSION_SECONDS > now:
                    due_at = run.ended_at + _EXPANSION_SECONDS
                else:
                    counted = True
                    increments += _count_run(run) if run.ended_at >= self._counted_since else ()
            rows.append((run, counted))
            if due_at:
                due[run.name] = due_at
        stored.save_runs(connection, rows)
        stored.mark_due(connection, due)
        self._ingest.count(transaction, increments)


def _count_run(run: RunSummary) -> Iterator[Increment]:
    labels = run.install, run.dag_id
    yield metrics.RUNS, (*labels, run.state), 1
    yield metrics.RUN_SECONDS, labels, run.duration_seconds or 0
    yield metrics.LATE_RUNS, labels, 1 if run.late_seconds else 0
    yield metrics.LATE_SECONDS, labels, run.late_seconds or 0
