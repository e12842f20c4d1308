"""What every store offers to those who write to it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from podlight.stores.block import LineBlock as LineBlock
from podlight.stores.block import Times as Times


class Codec(Protocol):
    """Turns runs into the body of one request, and back."""

    max_line_bytes: int
    batch_bytes: int
    recipe: str
    """Changes with any setting that `encode` builds into a body, which is then encoded anew."""

    def overhead(self, run: LineBlock) -> int:
        """About how many bytes a line of *run* adds to a body, besides its text."""

    def encode(self, runs: Sequence[LineBlock]) -> bytes:
        """A compressed body that holds the lines of *runs*, none of them empty, in that order."""

    def uncompressed_size(self, body: bytes) -> int:
        """The size of *body* before compression."""

    def decode(self, body: bytes) -> tuple[list[int], list[bytes]]:
        """The times and texts that went into *body*, under whichever settings, in order."""


class Accepted(NamedTuple):
    """The store is done with the body."""

    refused: int = 0
    """How many of its lines the store will never take; which ones is not known."""
    problem: str = ""
    receipt: int | None = None
    """If set, the lines are safe only once `StoreWriter.confirm` returns this."""
    slow_down: bool = False


class Stopped(NamedTuple):
    """The store took the first `taken` lines, and none after them."""

    taken: int
    hopeless: bool
    """The next line is at fault and must be dropped. Otherwise a setting is, and it must wait."""
    problem: str


class TooLarge(NamedTuple):
    """Nothing was stored, and the same body will always fail."""

    problem: str


class Retry(NamedTuple):
    """Keep the body and send it again, unchanged."""

    reason: str
    """For the metric: unreachable, rate_limited, server_error, credentials, blocked, rejected."""
    problem: str
    after_seconds: float = 0
    """Wait at least this long."""


SendResult = Accepted | Stopped | TooLarge | Retry


class StoreWriter(Protocol):
    """Delivers bodies to one store. One thread uses it, and it raises nothing."""

    def send(self, body: bytes, lines: int) -> SendResult:
        """Make one request. One without lines tests the address and the credentials."""

    def confirm(self, receipts: Collection[int]) -> set[int]:
        """Those of *receipts* that have become safe since the last call."""
