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
        if text:
            at_every_byte(body, len(text))[offsets[done : done + count]] = text
        done += count


def lay_out(
    data: Buffer, starts: Offsets, sizes: Offsets, offsets: Offsets, length: int
) -> NDArray[np.uint8]:
    """Return *length* bytes with texts of *data* at rising *offsets*. The caller fills the gaps.

    NumPy promises no order among the writes of one assignment. So no piece of a text reaches the
    next text, and two pieces that overlap hold the same bytes there.
    """
    body = np.empty(length + BLOCK, np.uint8)
    rooms = np.empty_like(offsets)
    rooms[:-1], rooms[-1] = offsets[1:], len(body)
    rooms -= offsets
    texts = starts, sizes, offsets, rooms
    for width in (BLOCK, 64, 16, 1):
        fits = texts[3] >= width
        if fits.all():
            _copy_pieces(data, body, width, *texts)
            break
        if len(chosen := fits.nonzero()[0]):
            _copy_pieces(data, body, width, *(column[chosen] for column in texts))
            others = (~fits).nonzero()[0]
            texts = texts[0][others], texts[1][others], texts[2][others], texts[3][others]
    return body[:length]


def _copy_pieces(
    data: Buffer,
    body: Buffer,
    width: int,
    starts: Offsets,
    sizes: Offsets,
    offsets: Offsets,
    rooms: Offsets,
) -> None:
    """Copy texts in pieces of *width* bytes, each within the room that there is at its offset."""
    counts = np.maximum(sizes + (width - 1), width) // width
    spans = counts * width
    ends = counts.cumsum()
    sources = (starts + spans - ends * width).repeat(counts)
    sources += np.arange(0, len(sources) * width, width)
    sources[ends - 1] -= np.maximum(spans - rooms, 0)
    targets = sources + (offsets - starts).repeat(counts)
    at_every_byte(body, width)[targets] = at_every_byte(data, width)[sources]
