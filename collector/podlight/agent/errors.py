"""Confines an unexpected error to the one log, pod or fact that caused it."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from podlight.model.metrics import agent as metrics
from podlight.net.exposition import MemoryCounters

logger = logging.getLogger(__name__)

ErrorSource = Literal["log", "pod", "fact"]


class ErrorReporter:
    """Counts each error, and logs the first, second, fourth and so on of each type and source."""

    def __init__(self, counters: MemoryCounters) -> None:
        self._counters = counters
        self._seen: Counter[tuple[str, type]] = Counter()
        for source in get_args(ErrorSource):
            counters.add(metrics.ERRORS, (source,), 0)

    @contextmanager
    def confine(self, source: ErrorSource, name: object) -> Iterator[None]:
        """Report an exception in the block, and go on after the block."""
        try:
            yield
        except Exception as error:
            self.report(source, name, error)

    def report(self, source: ErrorSource, name: object, error: Exception) -> None:
        self._counters.add(metrics.ERRORS, (source,))
        self._seen[source, type(error)] += 1
        if self._seen[source, type(error)].bit_count() == 1:
            logger.error(
                "unexpected error in one %s, %s: the others go on", source, name, exc_info=error
            )
