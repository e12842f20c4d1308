"""Takes the plugin's framing off lines, and sorts them by attempt."""

import functools
import os
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from podlight.agent.lines.scanning import first_true
from podlight.agent.lines.table import RECORD, Column, Lines
from podlight.model.attempt import AttemptId
from podlight.model.console import Head, parse_head
from podlight.stores.copying import BLOCK, gather

_TEXT = -1
_SIGNAL = -2
_MAX_HEAD_BYTES = 8192
_SLOT_BITS = 16
# Random, so that nobody can print heads that are bound to share a slot.
_FACTORS = np.frombuffer(os.urandom(_MAX_HEAD_BYTES), np.uint64) | 1
_parse_head = functools.lru_cache(maxsize=2048)(parse_head)


class Signal(NamedTuple):
    """A record that is not a log line."""

    head: Head
    payload: bytes
    time: int


class _Groups(dict[bytes, int]):
    """By head, the number of its lines' group, or what else they are. Group 0 is the console's."""

    def __init__(self, own: AttemptId | None) -> None:
        self._own = own
        self.numbers: dict[AttemptId | None, int] = {None: 0}

    def __missing__(self, text: bytes) -> int:
        head = _parse_head(text)
        if not isinstance(head, Head) or (self._own and not _is_own(head, self._own)):
            self[text] = _TEXT
        elif head.kind != "line":
            self[text] = _SIGNAL
        else:
            owner = None if self._own else head.attempt
            self[text] = self.numbers.setdefault(owner, len(self.numbers))
        return self[text]


def unframe(
    lines: Lines, own: AttemptId | None
) -> tuple[dict[AttemptId | None, Lines], list[Signal]]:
    """Strip each record's head, and sort the lines by attempt. With *own*, all are that one's."""
    groups = _Groups(own)
    heads, keys = _read_heads(lines, groups)

    signals = []
    for at in (keys == _SIGNAL).nonzero()[0].tolist():
        text, _, payload = lines.text(at).partition(b"\t")
        if isinstance(head := _parse_head(text), Head):
            signals.append(Signal(head, payload, int(lines.times[at])))
    cuts = (heads + 1) * (keys >= 0)
    lines.starts[:] += cuts
    lines.sizes[:] -= cuts
    keys[keys == _TEXT] = 0

    # Small numbers sort in linear time.
    order = (
        (keys - _SIGNAL).astype(np.min_scalar_type(len(groups.numbers) + 1)).argsort(kind="stable")
    )
    ordered = Lines(lines.data, lines.table.take(order, axis=1))
    bounds = keys[order].searchsorted(np.arange(len(groups.numbers) + 1)).tolist()
    by_attempt = {
        attempt: ordered[bounds[number] : bounds[number + 1]]
        for attempt, number in groups.numbers.items()
        if bounds[number] < bounds[number + 1]
    }
    return by_attempt, signals


def _read_heads(lines: Lines, groups: _Groups) -> tuple[Column, Column]:
    """The size of each line's head, and what *groups* says of it. Python sees each head once."""
    heads = np.zeros(len(lines), np.int64)
    keys = np.full(len(lines), _TEXT)
    at = (lines.flags & RECORD != 0).nonzero()[0]
    width = BLOCK
    while len(at) and width <= _MAX_HEAD_BYTES:
        starts, sizes = lines.starts[at], lines.sizes[at]
        lines.data += bytes(width - BLOCK)
        rows = gather(lines.data, starts, width)
        tabs = first_true(rows == 9)
        whole = tabs < np.minimum(sizes, width)
        tabs *= whole
        rows &= gather(b"\xff" * width + bytes(width), width - tabs - whole, width)
        likes = _find_likes(rows.view(np.uint64))
        numbers = np.empty_like(at)
        for row in (likes == np.arange(len(at))).nonzero()[0].tolist():
            numbers[row] = groups[rows[row, : tabs[row]].tobytes()]
        heads[at], keys[at] = tabs, numbers[likes]
        at = at[~whole & (sizes > width)]
        width *= 2
    return heads, keys


def _find_likes(rows: NDArray[np.uint64]) -> Column:
    """For each row, the place of one that equals it. Equal rows get the same one."""
    count, words = rows.shape
    slots = (np.einsum("ij,j", rows, _FACTORS[:words]) >> (64 - _SLOT_BITS)).view(np.int64)
    holders = np.empty(1 << _SLOT_BITS, np.int64)
    holders[slots] = np.arange(count)
    likes: Column = holders[slots]
    unlike = rows.take(likes, axis=0) != rows
    if unlike.any():
        others = unlike.any(axis=1).nonzero()[0]
        likes[others] = others[_find_likes(rows[others])]
    return likes


def _is_own(head: Head, own: AttemptId) -> bool:
    if head.attempt and head.attempt.loop and not own.loop:
        # The executor's own annotations know no loop, and give its pass as the map index.
        return msgspec.structs.replace(head.attempt, loop="", map_index=own.map_index) == own
    return head.attempt in (None, own)
