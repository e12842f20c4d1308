"""The running totals behind the agent's counters."""

from collections import Counter
from collections.abc import Iterator

from podlight.model.metrics import Metric, Sample


class Counters:
    def __init__(self) -> None:
        self._totals: Counter[tuple[Metric, tuple[str, ...]]] = Counter()

    def add(self, metric: Metric, labels: tuple[str, ...], amount: int = 1) -> None:
        """An amount of 0 starts a series, so that `increase()` sees its first step."""
        self._totals[metric, labels] += amount

    def samples(self) -> Iterator[Sample]:
        """Any thread may ask."""
        return ((metric, labels, total) for (metric, labels), total in list(self._totals.items()))
