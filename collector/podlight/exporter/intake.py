"""Gathers the facts of many senders, and commits them in short transactions.

An attempt costs about the same to load, summarize and save for one new fact as for ten. So the
busier the exporter is, the longer it gathers, while the agents' own batches grow too.
"""

import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from podlight.exporter.ingest import AttemptProcessor
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.database import LedgerError
from podlight.ledger.writer import Ledger
from podlight.model.facts import Fact
from podlight.model.metrics.exporter import FACTS

SENDERS = 240
"""The most that wait for a commit, each in a thread of the server."""
_PAUSES = (0.02, 1.0)
_GATHERED_FACTS = 15_000
_TRANSACTION_FACTS = 2500


class _Parcel(NamedTuple):
    facts: Sequence[Fact]
    arrived_at: float
    done: Future[None]


class FactBatcher:
    def __init__(self, ledger: Ledger, keeper: AttemptProcessor, health: SelfMetrics) -> None:
        self._ledger = ledger
        self._keeper = keeper
        self._health = health
        self._parcels: queue.SimpleQueue[_Parcel | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
        for outcome in ("merged", "invalid", "too_new", "foreign"):
            health.count(FACTS, outcome, 0)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._parcels.put(None)
        self._thread.join()

    def submit(self, facts: Sequence[Fact]) -> None:
        """Return once *facts* are committed. After a `LedgerError`, submit them again later."""
        done: Future[None] = Future()
        self._parcels.put(_Parcel(facts, time.monotonic(), done))
        done.result()

    def _run(self) -> None:
        pause = _PAUSES[0]
        while parcels := self._gather(pause):
            spent = time.thread_time()
            while parcels:
                self._commit_some(parcels)
            pause = min(max(_PAUSES[0], 2 * (time.thread_time() - spent)), _PAUSES[1])

    def _gather(self, seconds: float) -> list[_Parcel]:
        """What arrives within *seconds* of the first parcel. Nothing means stop."""
        parcels: list[_Parcel] = []
        size = 0
        with suppress(queue.Empty):
            while size < _GATHERED_FACTS and len(parcels) < SENDERS:
                wait = None
                if parcels:
                    wait = max(parcels[0].arrived_at + seconds - time.monotonic(), 0)
                if not (parcel := self._parcels.get(timeout=wait)):
                    self._parcels.put(None)
                    break
                parcels.append(parcel)
                size += len(parcel.facts)
        return parcels

    def _commit_some(self, parcels: list[_Parcel]) -> None:
        """Take a transaction's worth from the start of *parcels*, and answer their senders."""
        facts: list[Fact] = []
        senders = []
        while parcels and len(facts) < _TRANSACTION_FACTS:
            parcel = parcels.pop(0)
            facts += parcel.facts
            senders.append(parcel.done)
        try:
            self._commit(facts)
        except LedgerError as error:
            self._health.report("ledger", error)
            # The others would each wait for the same failure.
            for done in (*senders, *(parcel.done for parcel in parcels)):
                done.set_exception(error)
            parcels.clear()
        else:
            for done in senders:
                done.set_result(None)

    def _commit(self, facts: list[Fact]) -> None:
        """One fact that cannot be merged must not stop the others, nor be sent again for ever."""
        try:
            with self._ledger.write() as transaction:
                self._keeper.merge(transaction, facts)
        except LedgerError:
            raise
        except Exception as error:
            if half := len(facts) // 2:
                self._commit(facts[:half])
                self._commit(facts[half:])
            else:
                self._health.report("merge", error)
                self._health.count(FACTS, "invalid", len(facts))
        else:
            self._health.count(FACTS, "merged", len(facts))
