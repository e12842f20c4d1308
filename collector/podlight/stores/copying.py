"""Copies a piece of every line at once, so that encoding makes no Python object for a line."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 128
"""Texts are copied in whole blocks, so a buffer has this many spare bytes after its last text."""

Offsets = NDArray[np.int64]
Buffer = bytes | bytearray | NDArray[np.uint8]


def append(data: bytearray, text: bytes) -> int:
    """Put *text* after the last one in *data*, and return where it starts."""
    start = len(data) - BLOCK
    data[start:] = text + bytes(BLOCK)
    return start


def at_every_byte(data: Buffer, width: int) -> NDArray[Any]:
    """A view of *data* whose item *n* is the *width* bytes that begin at byte *n*."""
    return np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))


def gather(data: Buffer, offsets: Offsets, width: int) -> NDArray[np.uint8]:
    """A row for each of the *offsets*, with the *width* bytes of *data* that begin there."""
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
    """*length* bytes with texts of *data* at rising *offsets*. The caller fills the gaps."""
    counts = (sizes + (BLOCK - 1)) // BLOCK
    ends = counts.cumsum()
    steps = np.arange(0, ends[-1] * BLOCK, BLOCK)
    sources = (starts - (ends - counts) * BLOCK).repeat(counts) + steps
    # A text's last block runs over into what follows, which is written later.
    body = np.empty(length + BLOCK, np.uint8)
    targets = sources + (offsets - starts).repeat(counts)
    at_every_byte(body, BLOCK)[targets] = at_every_byte(data, BLOCK)[sources]
    return body[:length]
