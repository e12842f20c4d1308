"""This module defines what every store offers to writers, and what each result means for lines."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from podlight.stores.block import LineBlock as LineBlock


class Codec(Protocol):
    """A codec turns blocks of lines into the body of one request, and back."""

    max_line_bytes: int
    batch_bytes: int
    encoding_key: str
    """Changes with any setting that `encode` builds into a body, which is then encoded anew."""
    empty_body: bytes
    """A request with no line in it, which tests the address and the credentials."""

    def overhead(self, block: LineBlock) -> int:
        """Estimate how many bytes a line of *block* adds to a body, besides its text."""

    def encode(self, blocks: Sequence[LineBlock]) -> bytes:
        """Return a compressed body with the lines of *blocks*, none of them empty, in order."""

    def uncompressed_size(self, body: bytes) -> int:
        """Return the size of *body* before compression."""

    @staticmethod
    def decode(body: bytes) -> tuple[list[int], list[bytes]]:
        """Return the times and texts that went into *body*, under whichever settings, in order."""


class Accepted(NamedTuple):
    """The store is done with the body."""

    refused: int = 0
    """How many of its lines the store will never take; which ones is not known."""
    problem: str = ""
    receipt: int | None = None
    """If set, the lines are safe only once `StoreWriter.confirm` returns this."""
    slow_down: bool = False
    too_old: int = 0
    """How many of the refused lines were refused for their age. They are the body's oldest."""


class Stopped(NamedTuple):
    """The store took the first `taken` lines, and none after them."""

    taken: int
    permanent: bool
    """The next line is at fault and must be dropped. Otherwise its destination is, and it waits."""
    problem: str


class TooLarge(NamedTuple):
    """Nothing was stored, and the same body will always fail for its size."""

    problem: str


class Invalid(NamedTuple):
    """The store refuses the body for good, over lines that it does not name."""

    problem: str
    too_old: bool = False


class Retry(NamedTuple):
    """The body must be kept and sent again, unchanged."""

    reason: str
    """For the metric, such as unreachable, rate_limited, server_error, credentials or rejected."""
    problem: str
    after_seconds: float = 0
    """Wait at least this long."""


SendResult = Accepted | Stopped | TooLarge | Invalid | Retry


class StoreWriter(Protocol):
    """A writer delivers bodies to one store. One thread at a time uses it; it raises nothing."""

    def send(self, body: bytes, lines: int) -> SendResult:
        """Make one request."""

    def confirm(self, receipts: Collection[int]) -> set[int]:
        """Return those of *receipts* that have become safe since the last call."""
        return set(receipts)

    def close(self) -> None:
        """Close the connections."""


class SendProgress(NamedTuple):
    """This says what becomes of each line of a request. The first `done` are not sent again."""

    done: int = 0
    refused: int = 0
    """How many of those the store will never take."""
    refused_from: int = 0
    """No line before this position is among the refused."""
    too_old: int = 0
    receipt: int | None = None
    slow_down: bool = False
    split: Literal["size", "origin"] | None = None
    """The rest must be divided in this way before they are sent again."""
    retry: Retry | None = None
    """The rest must wait."""
    blocked: bool = False
    """Only those for the next line's destination must wait."""


def interpret(result: SendResult, lines: int, origins: int) -> SendProgress:
    """Decide what becomes of a request of so many *lines*, from so many different *origins*."""
    match result:
        case Accepted(refused, _, receipt, slow_down, too_old):
            return SendProgress(lines, refused, 0, too_old, receipt, slow_down)
        case Stopped(taken, True):
            return SendProgress(taken + 1, refused=1, refused_from=taken)
        case Stopped(taken, _, problem):
            return SendProgress(taken, retry=Retry("rejected", problem), blocked=True)
        case TooLarge():
            return SendProgress(split="size") if lines > 1 else SendProgress(lines, lines)
        case Invalid() if origins > 1:
            return SendProgress(split="origin")
        case Invalid(_, too_old):
            return SendProgress(lines, lines, too_old=lines * too_old)
        case Retry():
            return SendProgress(retry=result)
