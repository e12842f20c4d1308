"""The answers about many or parts of attempts that the pages need. Times are Unix seconds."""

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.states import State

INSTANCES_PER_PAGE = 50
MAX_WAITING = 20


class InstanceRow(msgspec.Struct, frozen=True, gc=False):
    """The latest try of one instance of a mapped task."""

    map_index: int
    try_number: int
    state: State
    duration_seconds: float | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    cause: str = ""
    """The exception's type, or else the cause in words. It quotes no message."""


class InstanceList(msgspec.Struct, frozen=True, kw_only=True):
    """A mapped task in one run: the counts of all its instances, and one page of them."""

    states: dict[State, int]
    """In order of how much each needs a look."""
    median_seconds: float | None = None
    longest: InstanceRow | None = None
    rows: list[InstanceRow]
    """Failures first, and within a state the longest first."""


class WaitingAttempt(msgspec.Struct, frozen=True, kw_only=True):
    """An attempt whose pod cannot start."""

    attempt: AttemptId
    began_at: float
    reason: str


class WaitingList(msgspec.Struct, frozen=True, kw_only=True):
    """Up to `MAX_WAITING` attempts, the longest wait first, and how many there are."""

    attempts: list[WaitingAttempt]
    total: int


class AttemptCost(msgspec.Struct, frozen=True, kw_only=True):
    """What an attempt was charged, by kind. Empty until it has been."""

    amounts: dict[str, float]
    currency: str


class OwnInstall(msgspec.Struct, frozen=True):
    """The install that a client belongs to. Empty if nothing says which."""

    install: str
