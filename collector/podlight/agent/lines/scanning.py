"""Searches a whole buffer at once. Results are packed into bits, which spares a branch for each."""

import codecs

import numpy as np
from numpy.typing import NDArray

from podlight.agent.lines.table import Column

GROUP = 32
"""A buffer is searched in groups of this many bytes, so its size must be a multiple of it."""
_SLICE = 256 << 10
"""What is made of this much at a time stays in the processor's cache."""
_TEXT_SLICE = 16 << 10
"""Decoding trims its string, and the scraps of larger ones would break up the heap's free space."""
_MAX_LOCATED = 16

Bytes = NDArray[np.uint8]


def first_true(found: NDArray[np.bool_]) -> Column:
    """Return, for each row of *found*, where its first true value is, or else its width.

    The width is a multiple of 64.
    """
    places = _lowest_bit(np.packbits(found, bitorder="little").view(np.uint64))
    first, *others = places.reshape(len(found), -1).T.astype(np.int64)
    for number, place in enumerate(others, 1):
        first += place * (first == 64 * number)
    result: Column = first
    return result


def find_newlines(data: Bytes) -> Column:
    parts = [
        np.packbits(data[at : at + _SLICE] == 10, bitorder="little")
        for at in range(0, len(data), _SLICE)
    ]
    groups = np.concatenate(parts).view(np.uint32)
    at = (groups != 0).nonzero()[0]
    groups = groups.take(at)
    if (groups & (groups - 1)).any():
        return np.flatnonzero(data == 10)  # Two in one group: hardly a record is that short.
    places: Column = at * GROUP + _lowest_bit(groups)
    return places


def find_suspects(data: Bytes) -> Column:
    """Return places in *data*, one at least in each line that is not UTF-8. It ends with ASCII."""
    found: list[int] = []
    view, done = data.data, 0
    while done < len(view):
        try:
            done += codecs.utf_8_decode(view[done : done + _TEXT_SLICE])[1]
        except UnicodeDecodeError as error:
            if len(found) == _MAX_LOCATED:
                return (data > 127).nonzero()[0]
            found.append(done + error.start)
            done += error.end
    return np.array(found, np.int64)


def _lowest_bit(words: NDArray[np.unsignedinteger]) -> Bytes:
    places: Bytes = np.bitwise_count((words - 1) & ~words)
    return places
