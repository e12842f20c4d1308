"""Counts the exporter's own work, and counts and logs its failures."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from podlight.model.errors import PodlightError
from podlight.model.metrics.exporter import ERRORS
from podlight.net.exposition import MemoryCounters

log = logging.getLogger(__name__)
_QUIET_SECONDS = 60


class SelfMetrics(MemoryCounters):
    """These counters start at zero with the process. Any thread may use them."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, str], float] = {}
        for job in ("ledger", "merge", "api"):
            self.add(ERRORS, (job,), 0)

    def report(self, job: str, error: Exception, subject: str = "") -> None:
        """Count a failure. It is logged at most once a minute for each job and *subject*."""
        self.add(ERRORS, (job,))
        now = time.monotonic()
        if now - self._logged_at.get((job, subject), -_QUIET_SECONDS) >= _QUIET_SECONDS:
            recent = self._logged_at.copy().items()
            self._logged_at = {key: at for key, at in recent if now - at < _QUIET_SECONDS}
            self._logged_at[job, subject] = now
            expected = isinstance(error, PodlightError)
            log.error("%s: %s", job, error, exc_info=None if expected else error)

    @contextmanager
    def guard(self, job: str) -> Iterator[None]:
        """Report a failure of the block, and carry on."""
        try:
            yield
        except Exception as error:
            self.report(job, error)
