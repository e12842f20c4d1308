"""Does what an exporter needs as one of several: takes its share of the installs, and their facts.

agent ──► any replica ──► inbox ──► the install's owner ──► ingest
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

from podlight.config.settings import Settings
from podlight.exporter.batching import GATHERED_FACTS, FactBatcher
from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger import assignment, inbox
from podlight.ledger.database import LedgerError
from podlight.ledger.ownership import LEADER
from podlight.ledger.shared import SharedLedger
from podlight.ledger.writer import Ledger
from podlight.model.facts import Fact
from podlight.model.facts.launch import Launched
from podlight.model.facts.reading import read_facts
from podlight.model.metrics import Sample
from podlight.model.metrics import exporter as metrics

log = logging.getLogger(__name__)

MAX_INBOX_FACTS = 500_000
"""Beyond this, agents get 503 and keep their facts."""
_GATHER_SECONDS = 0.1
_LISTING_SECONDS = 60
"""While Kubernetes' API is down, a new replica starts without its pods after this long."""


def merge_inbox(
    ledger: Ledger, stats: SelfMetrics, commit: Callable[[Sequence[Fact]], None]
) -> None:
    """Merge the facts that wait for this exporter. They are removed last, so may come twice."""
    owned = ledger.owned
    while owned is ledger.owned:
        with ledger.read() as connection:
            ids, lines = inbox.peek_facts(connection, owned, GATHERED_FACTS)
        if not ids:
            return
        facts, skipped = read_facts(lines, ledger.clock())
        commit(facts)
        with ledger.write() as transaction:
            inbox.remove(transaction.connection, ids)
        for outcome, count in skipped.items():
            stats.add(metrics.FACTS, (outcome,), count)
        if len(facts) + skipped.total() < GATHERED_FACTS:
            return


def apply_updates(ledger: Ledger, ingest: Ingest) -> None:
    """Apply, once, the counts and events that the leader's jobs have for this one's installs."""
    with ledger.write() as transaction:
        increments, changed = inbox.take_updates(transaction.connection, ledger.owned)
        ingest.count(transaction, increments)
        ingest.announce(transaction, changed)


def empty_inbox(ledger: Ledger, ingest: Ingest, stats: SelfMetrics) -> None:
    """A lone exporter calls this as it starts, for what replicas have left."""
    while True:
        with ledger.read() as connection:
            if not inbox.measure_inbox(connection):
                return
        merge_inbox(ledger, stats, ingest.commit)
        apply_updates(ledger, ingest)


class Replica:
    """`beat`, `rebalance` and `forget_idle` are background jobs.

    It takes no install until it *knows_pods*, as scrapers are admitted by their pods.
    """

    def __init__(
        self,
        settings: Settings,
        ledger: SharedLedger,
        ingest: Ingest,
        stats: SelfMetrics,
        knows_pods: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        self._assignment = assignment.Assignment(frozenset(), {})
        self._waiting: dict[str, inbox.InboxSize] = {}
        self._knows_pods = knows_pods
        self._started_at = time.monotonic()
        self._requested: set[str] = set()
        self.receiver = FactBatcher(self._post, _GATHER_SECONDS)
        """Takes agents' facts, whichever replica owns their installs."""

    def request_owner(self, install: str) -> None:
        """See that some replica owns *install*, which may be new."""
        if install not in self._assignment.tokens:
            self._requested.add(install)

    # Facts.

    def _post(self, facts: Sequence[Fact]) -> None:
        if sum(size.facts for size in self._waiting.values()) > MAX_INBOX_FACTS:
            raise LedgerError(f"over {MAX_INBOX_FACTS:,} facts wait for the exporter's replicas")
        with self._ledger.write_unfenced() as connection:
            inbox.post_facts(connection, self._ledger.clock(), facts)

    def commit(self, facts: Sequence[Fact]) -> None:
        """Merge the facts of this replica's installs, and pass on those of any that it has lost."""
        owned = self._ledger.owned
        own = [fact for fact in facts if owned.has(fact.install)]
        claimed = {fact.body.namespace for fact in own if isinstance(fact.body, Launched)}
        installs = filter(None, map(self._settings.find_install, claimed))
        # Two replicas that each stored one side of a launch at once would not see the other side.
        with nullcontext() if all(map(owned.has, installs)) else self._ledger.exclusively():
            self._ingest.commit(own)
        if len(own) < len(facts):
            with self._ledger.write_unfenced() as connection:
                others = (fact for fact in facts if not owned.has(fact.install))
                inbox.post_facts(connection, self._ledger.clock(), others)

    # Ownership.

    def _has_started(self) -> bool:
        return self._knows_pods() or time.monotonic() > self._started_at + _LISTING_SECONDS

    def is_ready(self) -> bool:
        """The readiness probe, which sends clients elsewhere while PostgreSQL cannot be reached."""
        return self._has_started() and self._ledger.has_lease()

    def beat(self) -> None:
        for token in self._ledger.beat(self._has_started()):
            log.warning("replica %d stopped answering: its installs go to the others", token)

    def rebalance(self) -> None:
        ledger = self._ledger
        self._read_assignment()
        if (links := ledger.take_links()) or self._assignment.list_moves(ledger.token):
            self._move(links)
        owned = self._assignment.list_owned(ledger.token)
        if not (ledger.has_lease() and self._ingest.holds(owned)):
            # This also connects again, and joins again, if the replica has lost its lock.
            with ledger.write() as transaction:
                self._assignment = assignment.read_assignment(transaction.connection)
                before, owned = ledger.owned, self._assignment.list_owned(ledger.token)
                ledger.adopt(owned)
                self._ingest.reload_if_stale(transaction)
            if ledger.owned is not before:
                count, role = len(owned - {LEADER}), ", and is the leader" * (LEADER in owned)
                log.info("replica %d owns %d of the installs%s", ledger.token, count, role)

    def _read_assignment(self) -> None:
        """First give a row to each install that has none."""
        with self._ledger.write_unfenced() as connection:
            self._waiting = inbox.measure_inbox(connection)
            self._assignment = assignment.read_assignment(connection)
            known, requested = self._assignment.tokens.keys(), self._requested.copy()
            wanted = {LEADER, *self._settings.installs, *self._waiting, *requested}
            if LEADER not in known:
                wanted |= assignment.list_stored_installs(connection)
            if new := wanted - known:
                assignment.register_installs(connection, sorted(new))
                self._assignment = assignment.read_assignment(connection)
            self._requested -= requested

    def _move(self, links: Sequence[tuple[str, str]]) -> None:
        """An install leaves memory before the commit, so that two replicas never serve it."""
        ledger = self._ledger
        with ledger.write() as transaction:
            connection = transaction.connection
            transaction.lock("owners")
            assignment.link_installs(connection, links)
            found = assignment.read_assignment(connection)
            moves = found.list_moves(ledger.token)
            assignment.save_moves(connection, found, moves)
            ledger.adopt(set(ledger.owned.terms or ()) - moves.keys())
            self._ingest.reload_if_stale(transaction)
        self._assignment = found._replace(tokens={**found.tokens, **moves})

    def forget_idle(self) -> None:
        """Give up the installs of which nothing is left, such as deleted namespaces."""
        ledger, snapshot = self._ledger, self._ingest.snapshot
        owned = set(snapshot.owned.terms or ())
        active = {LEADER, *self._settings.installs, *(key[0] for key in snapshot.counters.groups)}
        if idle := owned - active:
            with ledger.write() as transaction:
                transaction.lock("owners")
                ledger.adopt(owned - assignment.forget_installs(transaction.connection, idle))
                self._ingest.reload_if_stale(transaction)

    def samples(self) -> Iterator[Sample]:
        owned, sizes = self._ledger.owned, self._waiting.values()
        count = len(set(owned.terms or ()) - {LEADER}) if self._ledger.has_lease() else 0
        now = self._ledger.clock()
        yield metrics.OWNED_INSTALLS, (), count
        yield metrics.LEASE, (), int(self._ledger.has_lease())
        yield metrics.INBOX_FACTS, (), sum(size.facts for size in sizes)
        yield metrics.INBOX_AGE, (), round(max((now - s.oldest_at for s in sizes), default=0), 3)
