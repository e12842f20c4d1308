"""This package defines every metric, for those who serve it and those who query it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple


class Metric(NamedTuple):
    """One metric family. A counter's name includes its `_total`."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    """A histogram's upper bounds, without the infinite one."""


Sample = tuple[Metric, tuple[str, ...], float | Sequence[float]]
"""A series' label values and value. A histogram's is each bucket's own count, then the sum."""


class Table(NamedTuple):
    """Many samples at once, which is quicker to serve when they share their first labels."""

    metrics: Mapping[str, Metric]
    """By name."""
    rows: Iterable[tuple[tuple[str, ...], Mapping[tuple[str, ...], float | Sequence[float]]]]
    """The shared labels' values, then each value by its metric's name and other labels' values."""
