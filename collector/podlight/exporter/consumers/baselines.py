"""Adds each success to its task's history, and counts those that were slower than usual."""

from collections.abc import Sequence

from podlight.config.settings import Settings
from podlight.exporter.ingest import Ingest
from podlight.ledger.records import Change
from podlight.ledger.writer import Transaction
from podlight.model.metrics.baselines import TASK_SLOW_ATTEMPTS
from podlight.tracker.baselines import identify_task, record_successes


class BaselineConsumer:
    """Takes each attempt once, as it settles."""

    def __init__(self, settings: Settings, ingest: Ingest) -> None:
        self._settings = settings
        self._ingest = ingest

    def consume(self, transaction: Transaction, changes: Sequence[Change]) -> None:
        if slow := record_successes(transaction.connection, self._settings, changes):
            counts = [(TASK_SLOW_ATTEMPTS, tuple(identify_task(one)), 1.0) for one in slow]
            self._ingest.count(transaction, counts)
