"""Keeps the ledger: merges facts, settles attempts and writes their closing lines."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.closing import compose_lines
from podlight.exporter.consumers.closing import ClosingLines
from podlight.exporter.metrics import counts, gauges
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.open_records import OpenRecords
from podlight.exporter.precedence import Precedence
from podlight.ledger import queries
from podlight.ledger.counters import list_ripe
from podlight.ledger.merging import merge_facts
from podlight.ledger.records import (
    Change,
    index_attempts,
    load_attempts,
    load_summaries,
    pick_pods,
    save_pods,
    save_records,
)
from podlight.ledger.retention import read_horizon
from podlight.ledger.writer import Ledger, Transaction
from podlight.model.evaluation import ClosingLine, evaluate_attempt
from podlight.model.facts import Abandoned, Fact
from podlight.model.metrics import Sample, Table
from podlight.model.record import PodRecord
from podlight.model.summary import Summary, summarize

ABANDON_SECONDS = 7 * 86400
_BATCH = 1000


class AttemptProcessor:
    def __init__(
        self, settings: Settings, ledger: Ledger, health: SelfMetrics, precedence: Precedence
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._health = health
        self._precedence = precedence
        self._closing = ClosingLines(settings)
        self.composers: list[Callable[[Summary], Iterable[ClosingLine]]] = [compose_lines]
        """Pure functions that give the closing lines which an attempt's log should hold."""
        self.on_change: list[Callable[[Transaction, Sequence[Change]], None]] = []
        """Called in the transaction, with the attempts that settle or whose summary has changed."""
        with ledger.read() as connection:
            self._load_open(connection)
        ledger.on_reload.append(self._load_open)

    def _load_open(self, connection: sa.Connection) -> None:
        records = OpenRecords(self._settings.exporter.max_open)
        records.refill(connection)
        self._open = records

    def refill_open(self) -> None:
        """If memory has had no room for some open attempts or pods, see whether it has now."""
        if not self._open.whole:
            with self._ledger.write() as transaction:
                self._open.refill(transaction.connection)

    def open_attempts(self) -> list[Summary]:
        """Those that have not ended, as last committed, up to `exporter.max_open`."""
        return list(self._open.attempts.by_key.values())

    def open_pods(self) -> list[PodRecord]:
        return list(self._open.pods.by_key.values())

    def merge(
        self, transaction: Transaction, facts: Sequence[Fact], due: Collection[bytes] = ()
    ) -> None:
        """Merge *facts*, and review the attempts that they touch and those with keys in *due*."""
        connection, counters = transaction.connection, transaction.counters
        self._precedence.give_way()
        merged = merge_facts(connection, facts, due, self._open.pods.by_key)
        horizon = read_horizon(connection)
        pods = {}
        for name, old in merged.replaced_pods.items():
            pod = merged.pods[name]
            if old or (pod.ended_at or horizon) >= horizon:
                pods[name] = pod
                counts.count_pod(counters, old, pod)

        self._precedence.give_way()
        changes, told, altered = [], [], {}
        for key, (record, progress) in merged.attempts.items():
            own = pick_pods(record, merged.pods)
            summary = summarize(record, own)
            if key in merged.new_attempts:
                if summary.began_at < horizon:
                    continue
                counts.prepare_task(counters, summary)
            review = evaluate_attempt(summary, self._compose, progress, transaction.now)
            if review.progress.digest != progress.digest:
                altered[key] = summary
            if review.settles:
                counts.count_attempt(counters, record, summary)
            if review.lines:
                told.append((summary, review.lines))
            changes.append(Change(key, record, own, summary, review.progress, review.settles))

        self._precedence.give_way()
        save_pods(connection, pods)
        save_records(connection, changes)
        index_attempts(connection, altered)
        self._closing.post(transaction, told)
        if news := [one for one in changes if one.settles or one.key in altered]:
            self._call_hooks(transaction, news)
        transaction.after_commit.append(lambda: self._open.note(changes, pods))

    def _call_hooks(self, transaction: Transaction, changes: list[Change]) -> None:
        for hook in self.on_change:
            try:
                with transaction.connection.begin_nested():
                    hook(transaction, changes)
            except sa.exc.OperationalError:
                raise
            except Exception as error:
                self._health.report("hooks", error)

    def _compose(self, summary: Summary) -> list[ClosingLine]:
        lines = [line for compose in self.composers for line in compose(summary)]
        return sorted(lines, key=lambda line: line.topic == "log")

    def review_due(self) -> None:
        """Do what has fallen due by the clock. Call it about every half second."""
        while True:
            with self._ledger.write() as transaction:
                due = queries.list_due_keys(transaction.connection, transaction.now, _BATCH)
                if due:
                    self.merge(transaction, (), due)
                transaction.counters.release(list_ripe(self._ledger.counters, transaction.now))
            if len(due) < _BATCH:
                return

    def forget_idle(self) -> None:
        """Expire idle tasks' series, and give up on attempts of which nothing is heard."""
        silent_since = self._ledger.clock() - ABANDON_SECONDS
        with self._ledger.read() as connection:
            old = queries.list_old_open_keys(connection, silent_since)
        for start in range(0, len(old), _BATCH):
            with self._ledger.write() as transaction:
                self._abandon(transaction, old[start : start + _BATCH], silent_since)
        with self._ledger.write() as transaction:
            tasks = set(map(counts.name_task, self.open_attempts()))
            installs = {(pod.install,) for pod in self.open_pods()}
            transaction.counters.expire(tasks | installs | {task[:1] for task in tasks})

    def _abandon(self, transaction: Transaction, keys: list[bytes], silent_since: float) -> None:
        summaries = load_summaries(transaction.connection, keys)
        facts = [
            Fact(install=one.install, at=one.last_at, attempt=one.attempt, body=Abandoned())
            for key, (one, _) in load_attempts(transaction.connection, keys).items()
            if one.last_at < silent_since and not _has_open_pod(summaries[key])
        ]
        self.merge(transaction, facts)

    def samples(self) -> Iterator[Sample | Table]:
        counters, now = self._ledger.counters, self._ledger.clock()
        installs = {*self._settings.installs, *(one[0] for one in list(counters.tallies))}
        yield counters.tabulate()
        yield from gauges.sample_installs(self._settings, counters, installs)
        yield from gauges.sample_attempts(self.open_attempts(), counters, installs, now)
        yield from gauges.sample_pods(self.open_pods(), installs, now)
        yield from self._open.samples()


def _has_open_pod(summary: Summary) -> bool:
    return any(stay.role != "shared" and stay.until is None for stay in summary.stays)
