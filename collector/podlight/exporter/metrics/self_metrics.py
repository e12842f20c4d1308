"""The exporter's counts of its own work and failures. They start anew with the process."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from podlight.model.errors import PodlightError
from podlight.model.metrics import Metric, Sample
from podlight.model.metrics import exporter as metrics

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60


class SelfMetrics:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[tuple[Metric, str]] = Counter()
        self._logged_at: dict[str, float] = {}

    def count(self, metric: Metric, label: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[metric, label] += amount

    def report(self, job: str, error: Exception) -> None:
        """Count a failure, and log it unless the same job's last one was logged just now."""
        self.count(metrics.ERRORS, job)
        now = time.monotonic()
        if now - self._logged_at.get(job, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._logged_at[job] = now
            expected = isinstance(error, PodlightError)
            log.error("%s: %s", job, error, exc_info=None if expected else error)

    @contextmanager
    def guard(self, job: str) -> Iterator[None]:
        """Report a failure of the block, and carry on."""
        self.count(metrics.ERRORS, job, 0)
        try:
            yield
        except Exception as error:
            self.report(job, error)

    def samples(self) -> list[Sample]:
        with self._lock:
            return [(metric, (label,), count) for (metric, label), count in self._counts.items()]
