"""Searches a whole buffer at once. Results are packed into bits, which spares a branch for each."""

import codecs

import numpy as np
from numpy.typing import NDArray

from podlight.stores.copying import Offsets

GROUP = 32
"""A buffer is searched in groups of this many bytes, so its size must be a multiple of it."""
_SLICE = 256 << 10
"""What is made of this much at a time stays in the processor's cache."""
_TEXT_SLICE = 16 << 10
"""Decoding trims its string, and the scraps of larger ones would break up the heap's free space."""
_MAX_LOCATED = 16

Bytes = NDArray[np.uint8]


def first_true(found: NDArray[np.bool_]) -> Offsets:
    """Return, for each row of *found*, where its first true value is, or else its width.

    The width is a multiple of 64.
    """
    places = _lowest_bit(np.packbits(found, bitorder="little").view(np.uint64))
    first, *others = places.reshape(len(found), -1).T.astype(np.int64)
    for number, place in enumerate(others, 1):
        first += place * (first == 64 * number)
    result: Offsets = first
    return result


def find_byte(data: Bytes, byte: int, compare: np.ufunc = np.equal) -> Offsets:
    """Return where *data* compares so to *byte*. It is quick if that is about once in a line."""
    parts = [
        np.packbits(compare(data[at : at + _SLICE], byte), bitorder="little")
        for at in range(0, len(data), _SLICE)
    ]
    groups = np.concatenate(parts).view(np.uint32)
    at = (groups != 0).nonzero()[0]
    groups = groups.take(at)
    places = [at * GROUP + _lowest_bit(groups)]
    # Clearing the lowest bits leaves the groups that hold more than one.
    while len(more := ((groups := groups & (groups - 1)) != 0).nonzero()[0]):
        at, groups = at.take(more), groups.take(more)
        places.append(at * GROUP + _lowest_bit(groups))
    found: Offsets = np.sort(np.concatenate(places), kind="stable") if places[1:] else places[0]
    return found


def find_suspects(data: Bytes) -> Offsets:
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
