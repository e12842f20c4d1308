"""Ingests facts: the one way in, and the only writer of records, counters and events.

One transaction merges facts, evaluates the attempts that they touch, counts those that settle, and
appends an event for each change to one that has ended, is deferred or is blocked. Consumers do all
the rest, from those events.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from podlight.exporter.isolation import isolate_failures
from podlight.exporter.metrics import counts
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.metrics.snapshot import OpenRecords, Snapshot
from podlight.exporter.recent import RecentChanges
from podlight.ledger import inbox, queries, records, runs, schema
from podlight.ledger.counters import CounterUpdate, Increment, load_counters
from podlight.ledger.database import get_cache
from podlight.ledger.events import append_events
from podlight.ledger.glue import save_claims
from podlight.ledger.merging import Merged, merge_facts
from podlight.ledger.ownership import Ownership, OwnershipChanged
from podlight.ledger.records import Change
from podlight.ledger.retention import read_horizon
from podlight.ledger.writer import Ledger, Transaction, read_bookmark
from podlight.model.attempt import AttemptId
from podlight.model.evaluation import concerns_consumers, evaluate_attempt
from podlight.model.facts import Abandoned, Fact
from podlight.model.metrics.exporter import FACTS
from podlight.model.record import PodRecord
from podlight.model.states import FINAL_STATES
from podlight.model.summary import Summary

ABANDON_SECONDS = 7 * 86400
ABANDON_SCHEDULED_SECONDS = 30 * 86400
"""This applies while Airflow's database shows the attempt as open, which is reported daily."""
TRANSACTION_FACTS = 2500
_TRANSACTION_ATTEMPTS = 1000
_POSTPONE_SECONDS = 3600


class Ingest:
    """Any thread may use it. Its methods raise `LedgerError` if the ledger fails."""

    def __init__(self, ledger: Ledger, stats: SelfMetrics) -> None:
        self._ledger = ledger
        self._stats = stats
        self._recent = RecentChanges()
        with ledger.read() as connection:
            self._load(connection)
        for outcome in ("merged", "invalid", "too_new", "foreign"):
            stats.add(FACTS, (outcome,), 0)

    def _load(self, connection: sa.Connection) -> None:
        ledger, limit = self._ledger, self._ledger.settings.max_open
        counters = load_counters(connection, ledger.settings, ledger.clock(), ledger.owned)
        empty = Snapshot(counters, OpenRecords(limit, {}), OpenRecords(limit, {}), ledger.owned)
        self.snapshot = empty.refill(connection)
        self._clear_caches(connection)
        self._generation = ledger.generation

    def reload_if_stale(self, transaction: Transaction) -> None:
        """Make memory agree with the ledger after a lost connection, or a change of ownership."""
        if self._generation != self._ledger.generation:
            self._load(transaction.connection)
        elif (owned := self._ledger.owned) is not self.snapshot.owned:
            self.snapshot = self.snapshot.switch(transaction.connection, owned, transaction.now)
            self._clear_caches(transaction.connection)

    def _clear_caches(self, connection: sa.Connection) -> None:
        self._recent.clear()
        get_cache(connection).clear()

    def holds(self, installs: set[str]) -> bool:
        """Return whether the replica owns exactly these, and has them in memory."""
        owned = self.snapshot.owned
        return owned is self._ledger.owned and set(owned.terms or ()) == installs

    @contextmanager
    def pin(self) -> Iterator[Ownership]:
        """As `Ledger.pin`. It raises at once unless the snapshot is of what is surely owned."""
        with self._ledger.pin() as owned:
            if owned is not self.snapshot.owned or not self._ledger.has_lease():
                raise OwnershipChanged
            yield owned

    @contextmanager
    def _update_counters(self, transaction: Transaction) -> Iterator[CounterUpdate]:
        """Use this once in a transaction: a second update would not see the first."""
        self.reload_if_stale(transaction)
        update = CounterUpdate(self.snapshot.counters, transaction.now)
        yield update
        counters = update.save(transaction.connection)

        def publish() -> None:
            self.snapshot = self.snapshot._replace(counters=counters)

        transaction.on_commit(publish)

    # What sources call.

    def commit(
        self,
        facts: Sequence[Fact],
        increments: Iterable[Increment] = (),
        bookmarks: Mapping[str, bytes] = {},
    ) -> None:
        """Merge *facts*. One that cannot be merged is counted, logged and skipped.

        Facts may come twice, so they go first. A source's counts go together with its bookmarks.
        """

        def merge(some: Sequence[Fact]) -> None:
            with self._ledger.write() as transaction:
                self._merge(transaction, some)
            self._stats.add(FACTS, ("merged",), len(some))

        def skip(fact: Fact, error: Exception) -> None:
            self._stats.report("merge", error)
            self._stats.add(FACTS, ("invalid",))

        for start in range(0, len(facts), 2 * TRANSACTION_FACTS):
            isolate_failures(facts[start : start + 2 * TRANSACTION_FACTS], merge, skip)
        if bookmarks:
            with self._ledger.write() as transaction:
                self.count(transaction, increments)
                for name, value in bookmarks.items():
                    transaction.set_bookmark(name, value)

    def read_bookmark(self, name: str) -> bytes | None:
        with self._ledger.read() as connection:
            return read_bookmark(connection, name)

    def list_open(self, install: str) -> Iterable[AttemptId]:
        return [one.attempt for one in self.snapshot.list_attempts() if one.install == install]

    def open_pods(self) -> list[PodRecord]:
        return list(self.snapshot.pods.by_key.values())

    # What consumers call.

    def load_changes(self, transaction: Transaction, keys: Collection[bytes]) -> list[Change]:
        """Return the attempts as they are now, in order. Any that was deleted is left out."""
        self.reload_if_stale(transaction)
        found = {key: change for key in keys if (change := self._recent.get(key))}
        if missing := [key for key in keys if key not in found]:
            merged = merge_facts(transaction.connection, (), missing, self.snapshot.pods.by_key)
            found |= {c.key: c for c in records.summarize_stored(merged.attempts, merged.pods)}
        return [found[key] for key in keys if key in found]

    def count(self, transaction: Transaction, increments: Iterable[Increment]) -> None:
        """Advance counters together with what else *transaction* writes. Call it once in each."""
        owned, others = self._ledger.owned, []
        with self._update_counters(transaction) as counters:
            for increment in increments:
                if owned.has(increment[1][0]):
                    counters.add(*increment)
                else:
                    others.append(increment)
        inbox.post_updates(transaction.connection, transaction.now, others)

    def announce(self, transaction: Transaction, attempts: Sequence[tuple[str, bytes]]) -> None:
        """Have the consumers look again at these attempts, each an install and a key."""
        has, connection = self._ledger.owned.has, transaction.connection
        own = [{"install": one, "key": key, "settles": False} for one, key in attempts if has(one)]
        append_events(connection, own)
        others = [(install, key) for install, key in attempts if not has(install)]
        inbox.post_updates(connection, transaction.now, (), others)

    # The transaction.

    def _merge(
        self, transaction: Transaction, facts: Sequence[Fact], due: Collection[bytes] = ()
    ) -> None:
        """Merge *facts*, and evaluate the attempts that they touch and those with keys in *due*."""
        connection = transaction.connection
        with self._update_counters(transaction) as counters:
            horizon = read_horizon(connection)
            recall = partial(self._recent.get_stored, horizon)
            merged = merge_facts(connection, facts, due, self.snapshot.pods.by_key, recall)
            self._check_owned(facts, merged)
            pods = {}
            for name, old in merged.replaced_pods.items():
                pod = merged.pods[name]
                if old or (pod.ended_at or horizon) >= horizon:
                    pods[name] = pod
                    counts.count_pod(counters, old, pod)

            changes, altered, events, settling = [], {}, [], []
            summarized = records.summarize_stored(merged.attempts, merged.pods)
            for key, record, own, summary, before, _ in summarized:
                if key in merged.new_attempts:
                    if summary.began_at < horizon:
                        continue
                    if not summary.unconfirmed:
                        counts.prepare_task(counters, summary)
                progress, settles = evaluate_attempt(summary, before, transaction.now)
                if settles:
                    settling.append((record, summary, before.counted_unknown))
                if not progress.digest or progress.digest != before.digest:
                    altered[key] = summary
                if settles or (key in altered and concerns_consumers(summary)):
                    events.append({"install": summary.install, "key": key, "settles": settles})
                changes.append(Change(key, record, own, summary, progress, False))
            for one in settling:
                counts.count_attempt(counters, *one)

        records.save_pods(connection, pods)
        records.save_records(connection, changes)
        known = altered.keys() - merged.new_attempts
        earlier = {key: last for key in known if (last := self._recall(key))}
        records.index_attempts(connection, altered, earlier)
        append_events(connection, events)
        save_claims(transaction, facts)
        runs.note_changes(transaction, facts, [(earlier.get(k), s) for k, s in altered.items()])
        transaction.on_commit(lambda: self._publish(changes, pods, merged.removed))

    def _check_owned(self, facts: Sequence[Fact], merged: Merged) -> None:
        """A launched pod may join two installs. The batch then waits until they have one owner."""
        if (owned := self._ledger.owned).terms is None:
            return
        touched = {fact.install for fact in facts}
        touched.update(merged.pods[key].install for key in merged.replaced_pods)
        touched.update(one.record.install for one in merged.attempts.values())
        if not all(map(owned.has, touched)):
            pairs = {(p.install, p.launcher.install) for p in merged.pods.values() if p.launcher}
            self._ledger.request_links([pair for pair in pairs if pair[0] != pair[1]])
            raise OwnershipChanged

    def _recall(self, key: bytes) -> Summary | None:
        """Return an attempt's summary as it was last committed, if that is in memory."""
        change = self._recent.get(key)
        return change.summary if change else self.snapshot.attempts.by_key.get(key)

    def _publish(
        self, changes: list[Change], pods: Mapping[str, PodRecord], removed: Collection[bytes]
    ) -> None:
        attempts: dict[bytes, Summary | None] = dict.fromkeys(removed)
        for change in changes:
            attempts[change.key] = change.summary if change.summary.ended_at is None else None
        self._recent.update(changes, removed, self._ledger.clock())
        live = {
            key: pod if pod.state and pod.ended_at is None else None for key, pod in pods.items()
        }
        old = self.snapshot
        self.snapshot = old._replace(
            attempts=old.attempts.update(attempts), pods=old.pods.update(live)
        )

    # Background jobs.

    def settle_due(self) -> None:
        """Settle the attempts whose grace period is over, and reveal the counts of new series."""

        def evaluate(keys: Sequence[bytes]) -> None:
            with self._ledger.write() as transaction:
                self._merge(transaction, (), keys)

        def postpone(key: bytes, error: Exception) -> None:
            self._stats.report("settle", error)
            with self._ledger.write() as transaction:
                update = schema.records.update().filter_by(key=key)
                later = transaction.now + _POSTPONE_SECONDS
                transaction.connection.execute(update.values(due_at=later))

        while True:
            with self._ledger.write() as transaction, self._update_counters(transaction) as update:
                update.reveal_new()
                connection = transaction.connection
                due = queries.list_due_keys(
                    connection, transaction.now, _TRANSACTION_ATTEMPTS, self._ledger.owned
                )
            isolate_failures(due, evaluate, postpone)
            if len(due) < _TRANSACTION_ATTEMPTS:
                return

    def refill_snapshot(self) -> None:
        """If memory has had no room for some open attempts or pods, see whether it has now."""
        if self.snapshot.attempts.left_out or self.snapshot.pods.left_out:
            with self._ledger.write() as transaction:
                self.snapshot = self.snapshot.refill(transaction.connection)

    def expire_idle(self) -> None:
        """Abandon the attempts that no source reports any more, and expire idle series."""
        with self._ledger.read() as connection:
            began_before = self._ledger.clock() - ABANDON_SECONDS
            old = queries.list_old_open_keys(connection, began_before, self._ledger.owned)
        for start in range(0, len(old), _TRANSACTION_ATTEMPTS):
            some = old[start : start + _TRANSACTION_ATTEMPTS]
            isolate_failures(some, self._abandon, lambda _, e: self._stats.report("expiry", e))
        with self._ledger.write() as transaction, self._update_counters(transaction) as counters:
            tasks = set(map(counts.name_task, self.snapshot.list_attempts()))
            installs = {(pod.install,) for pod in self.open_pods()}
            counters.expire(tasks | installs | {task[:1] for task in tasks})

    def _abandon(self, keys: Sequence[bytes]) -> None:
        with self._ledger.write() as transaction:
            facts = [
                Fact(
                    install=one.record.install,
                    at=one.record.last_at,
                    attempt=one.record.attempt,
                    body=Abandoned(),
                )
                for one in self.load_changes(transaction, keys)
                if _is_abandoned(one, transaction.now)
            ]
            self._merge(transaction, facts)


def _is_abandoned(change: Change, now: float) -> bool:
    row, intervals = change.record.scheduled, change.summary.intervals
    limit = ABANDON_SCHEDULED_SECONDS if row and row.state not in FINAL_STATES else ABANDON_SECONDS
    has_open_pod = any(one.role != "shared" and one.until is None for one in intervals)
    return change.record.last_at < now - limit and not has_open_pod
