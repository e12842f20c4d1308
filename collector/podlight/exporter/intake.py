"""Gathers the facts of many senders into one transaction.

An attempt costs about the same to load, summarize and save for one new fact as for ten. So the
busier the exporter is, the longer it gathers, while the agents' own batches grow too.
"""

import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from podlight.exporter.health import Health
from podlight.exporter.keeper import Keeper
from podlight.ledger.database import LedgerError
from podlight.ledger.writer import Ledger
from podlight.model.facts import Fact
from podlight.model.metrics.exporter import FACTS

SENDERS = 240
"""The most that wait for one commit, each in a thread of the server."""
_PAUSES = (0.02, 1.0)
_BATCH = 15_000

_Parcel = tuple[Sequence[Fact], Future[None]]


class Intake:
    def __init__(self, ledger: Ledger, keeper: Keeper, health: Health) -> None:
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
        self._parcels.put((facts, done))
        done.result()

    def _run(self) -> None:
        pause = _PAUSES[0]
        while parcels := self._gather(pause):
            spent = time.thread_time()
            try:
                self._commit([fact for facts, _ in parcels for fact in facts])
            except LedgerError as error:
                self._health.report("ledger", error)
                for _, done in parcels:
                    done.set_exception(error)
            else:
                for _, done in parcels:
                    done.set_result(None)
            pause = min(max(_PAUSES[0], 2 * (time.thread_time() - spent)), _PAUSES[1])

    def _gather(self, seconds: float) -> list[_Parcel]:
        """What arrives within *seconds* of the first parcel. Nothing means stop."""
        parcels: list[_Parcel] = []
        size, deadline = 0, 0.0
        with suppress(queue.Empty):
            while size < _BATCH and len(parcels) < SENDERS:
                wait = max(deadline - time.monotonic(), 0) if parcels else None
                if not (parcel := self._parcels.get(timeout=wait)):
                    self._parcels.put(None)
                    break
                deadline = deadline or time.monotonic() + seconds
                parcels.append(parcel)
                size += len(parcel[0])
        return parcels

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
