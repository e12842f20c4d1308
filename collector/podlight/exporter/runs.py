"""Keeps the summaries of runs up to date with their attempts, and counts each run as it ends."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from podlight.exporter.ingest import Ingest
from podlight.exporter.isolation import isolate_failures
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import runs as stored
from podlight.ledger.counters import Increment
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.metrics import runs as metrics
from podlight.model.runs.dependencies import RunDependencies
from podlight.model.runs.record import RunName, RunRecord, RunSummary
from podlight.model.runs.summary import (
    HISTORY_RUNS,
    QUIET_SECONDS,
    compare_run,
    select_usual_runs,
    summarize_run,
    summarize_running,
)
from podlight.model.summary import Summary
from podlight.tracker.run_loading import load_contexts
from podlight.tracker.storage import read_time

_BATCH = 200
_BATCHES_AT_ONCE = 10
_RECHECK_SECONDS = 3600
_EXPANSION_SECONDS = 60


class RunUpdater:
    """Summarizes the runs that ingest has marked as due. `run` is a background job."""

    def __init__(self, ledger: Ledger, ingest: Ingest, stats: SelfMetrics) -> None:
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        with ledger.read() as connection:
            # The runs that a ledger had before it was upgraded are listed, and not counted.
            self._counted_since = read_time(connection, "runs")

    def run(self, early_seconds: float = 0) -> None:
        for _ in range(_BATCHES_AT_ONCE):
            with self._ledger.read() as connection:
                until = self._ledger.clock() + early_seconds
                due = stored.list_due(connection, until, _BATCH, self._ledger.owned)
            isolate_failures(due, self._update, self._postpone)
            if len(due) < _BATCH:
                return

    def finish(self) -> None:
        """Also summarize the runs that have only just changed."""
        self.run(stored.PAUSE_SECONDS)

    def _postpone(self, name: RunName, error: Exception) -> None:
        self._stats.report("runs", error)
        with self._ledger.write() as transaction:
            stored.mark_due(transaction.connection, {name: transaction.now + _RECHECK_SECONDS})

    def _update(self, names: Sequence[RunName]) -> None:
        with self._ledger.write() as transaction:
            connection = transaction.connection
            old = stored.load_progress(connection, names)
            open_attempts = self._find_open_attempts(names)
            rows, others = [], []
            for name in names:
                # A run with an open attempt still runs, so its attempts need not be loaded.
                last, counted = old[name][-1] if name in old else (None, False)
                if not (attempt := open_attempts.get(name)) or (last and last.state != "running"):
                    others.append(name)
                elif (
                    not (last and last.owner) and (run := summarize_running(attempt, last)) != last
                ):
                    rows.append((run, counted))
            stored.save_runs(connection, rows)
            records = stored.load_due_records(connection, others)
            stored.unmark_due(connection, names)
            known = {(name, one[0].execution): one for name, some in old.items() for one in some}
            self._summarize(transaction, records, known)

    def _find_open_attempts(self, names: Sequence[RunName]) -> dict[RunName, Summary]:
        """Return one for each of these runs that has any, and if possible one that has started."""
        found: dict[RunName, Summary] = {}
        dag_ids, run_ids = {name.dag_id for name in names}, {name.run_id for name in names}
        for one in self._ingest.snapshot.list_attempts():
            if (ids := one.attempt).dag_id in dag_ids and ids.run_id in run_ids:
                name = RunName(one.install, ids.dag_id, ids.run_id)
                if name not in found or one.context.owner:
                    found[name] = one
        return found

    def _summarize(
        self,
        transaction: Transaction,
        records: Sequence[RunRecord],
        known: Mapping[tuple[RunName, int], tuple[RunSummary, bool]],
    ) -> None:
        connection, now = transaction.connection, transaction.now
        before = [known.get((one.name, one.execution), (None, False)) for one in records]
        undescribed = [
            r for r, (old, _) in zip(records, before, strict=True) if not (old and old.owner)
        ]
        contexts = iter(load_contexts(connection, undescribed))
        summarized = []
        for record, (old, counted) in zip(records, before, strict=True):
            context = old if old and old.owner else next(contexts)
            run, due_at = summarize_run(record, RunDependencies(record), context, now)
            summarized.append((run, due_at, record, old, counted))
        summarized.sort(key=lambda one: one[0].started_at)

        rows, due, increments = [], {}, list[Increment]()
        history: dict[tuple[str, str], list[RunSummary]] = {}
        for run, due_at, record, old, was_counted in summarized:
            if old and (old.started_at, old.ended_at, old.state) == (
                run.started_at,
                run.ended_at,
                run.state,
            ):
                run = replace(run, usual_seconds=old.usual_seconds, late_seconds=old.late_seconds)
            elif run.ended_at and not run.cleared:
                if (earlier := history.get(run.name[:2])) is None:
                    earlier = history[run.name[:2]] = stored.list_earlier_successes(connection, run)
                run = compare_run(run, select_usual_runs(run, earlier), now)
                if run.state == "success":
                    earlier[:] = [run, *earlier[: HISTORY_RUNS - 1]]
            counted = was_counted
            if run.ended_at and not counted:
                if (delay := _find_count_delay(record)) and run.ended_at + delay > now:
                    due_at = run.ended_at + delay
                else:
                    counted = True
                    increments += _count_run(run) if run.ended_at > self._counted_since else ()
            if (run, counted) != (old, was_counted):
                rows.append((run, counted))
            if due_at:
                due[run.name] = due_at
        stored.save_runs(connection, rows)
        stored.mark_due(connection, due)
        self._ingest.count(transaction, increments)


def _find_count_delay(record: RunRecord) -> float:
    """A counter cannot fall, so a run that may yet go on after a pause is counted later."""
    if any(one.state == "failed" and one.will_retry is None for one in record.attempts):
        return QUIET_SECONDS
    expands = any(task.mapped_by or task.loop_gate for task in record.graph.values())
    return _EXPANSION_SECONDS if expands else 0


def _count_run(run: RunSummary) -> Iterator[Increment]:
    labels = run.install, run.dag_id
    yield metrics.RUNS, (*labels, run.state), 1
    yield metrics.RUN_SECONDS, labels, run.duration_seconds or 0
    yield metrics.LATE_RUNS, labels, 1 if run.late_seconds else 0
    yield metrics.LATE_SECONDS, labels, run.late_seconds or 0
