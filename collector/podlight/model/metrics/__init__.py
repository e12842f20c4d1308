"""Every metric's name and meaning, for those who serve it and those who query it."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    """One metric family. A counter's name includes its `_total`."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
