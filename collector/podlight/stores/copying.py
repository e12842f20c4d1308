"""These functions copy a piece of every line at once, so that no line needs a Python object."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 128
"""Texts are copied in pieces of up to this size, so a buffer ends with this many spare bytes."""

Offsets = NDArray[np.int64]
Buffer = bytes | bytearray | NDArray[np.uint8]


def append(data: bytearray, text: bytes) -> int:
    """Put *text* after the last one in *data*, and return where it starts."""
    start = len(data) - BLOCK
    data[start:] = text + bytes(BLOCK)
    return start


def at_every_byte(data: Buffer, width: int) -> NDArray[Any]:
    """Return a view of *data* whose item *n* is the *width* bytes that begin at byte *n*."""
    return np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))


def gather(data: Buffer, offsets: Offsets, width: int) -> NDArray[np.uint8]:
    """Return a row for each of the *offsets*: the *width* bytes of *data* that begin there."""
    rows: NDArray[np.uint8] = at_every_byte(data, width)[offsets].view(np.uint8)
    return rows.reshape(-1, width)


def scatter(body: Buffer, offsets: Offsets, rows: NDArray[np.uint8]) -> None:
    """Copy each of *rows* over *body*, at its offset."""
    view = at_every_byte(body, rows.shape[1])
    view[offsets] = rows.view(view.dtype)[:, 0]


def stamp(body: Buffer, offsets: Offsets, texts: Sequence[bytes], counts: Sequence[int]) -> None:
    """Copy each of *texts* over *body* at as many of the *offsets*, in turn, as *counts* says."""
    done = 0
    for text, count in zip(texts, counts, strict=True):
        if text and count:
            at_every_byte(body, len(text))[offsets[done : done + count]] = text
        done += count


def lay_out(
    data: Buffer,
    starts: Offsets,
    sizes: Offsets,
    offsets: Offsets,
    length: int,
    into: NDArray[np.uint8] | None = None,
) -> NDArray[np.uint8]:
    """Return *length* bytes with texts of *data* at rising *offsets*. The caller fills the gaps.

    NumPy promises no order among the writes of one assignment. So no piece of a text reaches the
    next text, and two pieces that overlap hold the same bytes there. If given, *into* takes
    the result, and has `BLOCK` bytes to spare.
    """
    body = np.empty(length + BLOCK, np.uint8) if into is None else into[: length + BLOCK]
    rooms = np.empty_like(offsets)
    rooms[:-1], rooms[-1] = offsets[1:], len(body)
    rooms -= offsets
    if (rooms - sizes).min() >= BLOCK:
        _copy_pieces(data, body, BLOCK, starts, offsets, (sizes + (BLOCK - 1)) // BLOCK)
        return body[:length]
    rooms = np.minimum(rooms, sizes + BLOCK)
    for width in (256, 64, 16, 1) if length >= 512 * len(sizes) else (64, 16, 1):
        counts = (sizes + (width - 1)) // width
        # A text with room for a piece takes its last one from further back. The others wait.
        narrow = (rooms < width).nonzero()[0]
        counts[narrow] = 0
        _copy_pieces(data, body, width, starts, offsets, counts, starts + rooms - width)
        if not len(narrow):
            break
        starts, sizes, offsets, rooms = (one[narrow] for one in (starts, sizes, offsets, rooms))
    return body[:length]


def _copy_pieces(
    data: Buffer,
    body: Buffer,
    width: int,
    starts: Offsets,
    offsets: Offsets,
    counts: Offsets,
    last_starts: Offsets | None = None,
) -> None:
    """Copy *counts* pieces of each text, none of which begins after its *last_starts*."""
    ends = counts.cumsum()
    sources = (starts - (ends - counts) * width).repeat(counts)
    sources += np.arange(0, len(sources) * width, width)
    if last_starts is not None:
        np.minimum(sources, last_starts.repeat(counts), out=sources)
    targets = sources + (offsets - starts).repeat(counts)
    at_every_byte(body, width)[targets] = at_every_byte(data, width)[sources]
