"""Keeps the ledger: merges facts, settles attempts and writes their closing lines."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.exporter import counts, gauges
from podlight.exporter.closing import ClosingLines
from podlight.exporter.health import Health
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
from podlight.model.closing import Line, compose_lines
from podlight.model.facts import Abandoned, Fact
from podlight.model.metrics import Sample
from podlight.model.record import PodRecord
from podlight.model.review import review_attempt
from podlight.model.summary import Summary, summarize

ABANDON_SECONDS = 7 * 86400
_BATCH = 1000


class Keeper:
    def __init__(self, settings: Settings, ledger: Ledger, health: Health) -> None:
        self._settings = settings
        self._ledger = ledger
        self._health = health
        self._closing = ClosingLines(settings)
        self.composers: list[Callable[[Summary], Iterable[Line]]] = [compose_lines]
        """Pure functions that give the closing lines which an attempt's log should hold."""
        self.on_change: list[Callable[[Transaction, Sequence[Change]], None]] = []
        """Called in the transaction that saves the changes."""
        self._attempts: dict[bytes, Summary] = {}
        self._pods: dict[str, PodRecord] = {}
        with ledger.read() as connection:
            self._load_open(connection)
        ledger.on_reload.append(self._load_open)

    def _load_open(self, connection: sa.Connection) -> None:
        self._attempts = load_summaries(connection, queries.list_open_keys(connection))
        self._pods = dict(queries.iterate_pods(connection))

    def open_attempts(self) -> list[Summary]:
        """Those that have not ended, as last committed."""
        return list(self._attempts.values())

    def open_pods(self) -> list[PodRecord]:
        return list(self._pods.values())

    def merge(
        self, transaction: Transaction, facts: Sequence[Fact], due: Collection[bytes] = ()
    ) -> None:
        """Merge *facts*, and review the attempts that they touch and those with keys in *due*."""
        connection, counters = transaction.connection, transaction.counters
        merged = merge_facts(connection, facts, due, self._pods)
        horizon = read_horizon(connection)
        pods = {}
        for name, old in merged.replaced_pods.items():
            pod = merged.pods[name]
            if old or (pod.ended_at or horizon) >= horizon:
                pods[name] = pod
                counts.count_pod(counters, old, pod)

        changes, told, altered = [], [], {}
        for key, (record, progress) in merged.attempts.items():
            own = pick_pods(record, merged.pods)
            summary = summarize(record, own)
            if key in merged.new_attempts:
                if summary.began_at < horizon:
                    continue
                counts.prepare_task(counters, summary)
            review = review_attempt(summary, self._compose, progress, transaction.now)
            if review.progress.digest != progress.digest:
                altered[key] = summary
            if review.settles:
                counts.count_attempt(counters, record, summary)
            if review.lines:
                told.append((summary, review.lines))
            changes.append(Change(key, record, own, summary, review.progress, review.settles))

        save_pods(connection, pods)
        save_records(connection, changes)
        index_attempts(connection, altered)
        self._closing.post(transaction, told)
        for hook in self.on_change if changes else ():
            try:
                with connection.begin_nested():
                    hook(transaction, changes)
            except sa.exc.OperationalError:
                raise
            except Exception as error:
                self._health.report("hooks", error)
        transaction.after_commit.append(lambda: self._remember(changes, pods))

    def _compose(self, summary: Summary) -> list[Line]:
        lines = (line for compose in self.composers for line in compose(summary))
        return sorted(lines, key=lambda line: line.topic == "log")

    def _remember(self, changes: list[Change], pods: dict[str, PodRecord]) -> None:
        for change in changes:
            if change.summary.ended_at is None:
                self._attempts[change.key] = change.summary
            else:
                self._attempts.pop(change.key, None)
        for name, pod in pods.items():
            if pod.state and pod.ended_at is None:
                self._pods[name] = pod
            else:
                self._pods.pop(name, None)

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
        old = [key for key, one in list(self._attempts.items()) if one.began_at < silent_since]
        with self._ledger.write() as transaction:
            facts = [
                Fact(install=one.install, at=one.last_at, attempt=one.attempt, body=Abandoned())
                for key, (one, _) in load_attempts(transaction.connection, old).items()
                if one.last_at < silent_since and not self._has_open_pod(key)
            ]
            self.merge(transaction, facts)
            tasks = set(map(counts.name_task, self._attempts.values()))
            installs = {(pod.install,) for pod in self._pods.values()}
            transaction.counters.expire(tasks | installs | {task[:1] for task in tasks})

    def _has_open_pod(self, key: bytes) -> bool:
        summary = self._attempts.get(key)
        stays = summary.stays if summary else ()
        return any(stay.role != "shared" and stay.until is None for stay in stays)

    def samples(self) -> Iterator[Sample]:
        counters, now = self._ledger.counters, self._ledger.clock()
        installs = {*self._settings.installs, *(one[0] for one in list(counters.tallies))}
        return chain(
            counters.samples(),
            gauges.sample_installs(self._settings, counters, installs),
            gauges.sample_attempts(self.open_attempts(), counters, installs, now),
            gauges.sample_pods(self.open_pods(), installs, now),
        )
