"""What the database readers need of the rest of the exporter."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.metrics import Metric

Sample = tuple[Metric, tuple[str, ...], float]


class Outlet(Protocol):
    """Called from several threads."""

    def list_running(self, install: str) -> Iterable[AttemptId]:
        """The attempts that have not ended."""

    def read_state(self, key: str) -> bytes | None:
        """What `commit` last stored under *key*."""

    def commit(
        self, facts: Sequence[Fact], increments: Sequence[Sample], state: Mapping[str, bytes]
    ) -> None:
        """Store all of these, or none."""
