"""Formats and parses the records that the plugin writes to a console and the agent reads back.

A record is one line: the marker, a kind, the attempt as JSON, a tab, and a payload::

    @podlight1 line ["etl","load","manual__1",-1,1,""]<tab>{"event": "hello"}
    @podlight1 fact ["etl","load","manual__1",-1,1,""]<tab>{"type": "started", ...}
    @podlight1 hello null<tab>scheduler

A `hello` with an attempt says that the console is that attempt's alone, so that its bare lines are
the attempt's too. One without names the component whose console the attempts share.

JSON holds no raw tab, so the first one ends the head, and a reader can cache by head. Only writes
of up to 4,096 bytes to a shared pipe are atomic, so a longer record goes as numbered pieces::

    @podlight1 piece <name> <index> <count><tab><slice of the record>|

The closing bar keeps a slice's last byte safe: a runtime drops a carriage return before a newline.
"""

from typing import Literal, NamedTuple

import msgspec

from podlight.model.attempt import AttemptId, is_valid_attempt

MARKER = b"@podlight1 "
MAX_WRITE = 4096
MAX_HEAD_BYTES = 8192
"""A line with no tab this early is plain text."""
_SLICE = 4000
_MAX_NAME_BYTES = 40
"""Airflow's own columns hold 250 characters, and its numbers are 32-bit integers."""

Kind = Literal["line", "fact", "hello"]
_KINDS: dict[bytes, Kind] = {b"line": "line", b"fact": "fact", b"hello": "hello"}
_decode_attempt = msgspec.json.Decoder(AttemptId | None).decode


class Head(NamedTuple):
    """The start of a whole record. Any record announces that the plugin masks its console."""

    kind: Kind
    attempt: AttemptId | None


class Piece(NamedTuple):
    """The start of one slice of a long record."""

    name: bytes
    number: int
    total: int


def format_head(kind: Kind, attempt: AttemptId | None) -> bytes:
    """A record's start, tab included. Compute it once for each attempt."""
    return b"%b%b %b\t" % (MARKER, kind.encode(), msgspec.json.encode(attempt))


def split_record(record: bytes, name: bytes) -> list[bytes]:
    """The writes that carry a record longer than `MAX_WRITE`, each with its newline.

    *record* has no newline. *name* is at most 40 bytes, has no blank, and differs from that of any
    other record being written to this console at the same time.
    """
    starts = range(0, len(record), _SLICE)
    return [
        b"%bpiece %b %d %d\t%b|\n" % (MARKER, name, number, len(starts), record[at : at + _SLICE])
        for number, at in enumerate(starts)
    ]


def parse_head(head: bytes) -> Head | Piece | None:
    """Read what precedes a line's first tab. None means that the line is plain text."""
    if not head.startswith(MARKER) or len(head) >= MAX_HEAD_BYTES:
        return None
    kind, _, rest = head[len(MARKER) :].partition(b" ")
    try:
        if kind == b"piece":
            name, number, total = rest.split(b" ")
            piece = Piece(name, int(number), int(total))
            valid = len(name) <= _MAX_NAME_BYTES and 0 <= piece.number < piece.total
            return piece if valid else None
        found = Head(_KINDS[kind], _decode_attempt(rest))
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    return found if not found.attempt or is_valid_attempt(found.attempt) else None
