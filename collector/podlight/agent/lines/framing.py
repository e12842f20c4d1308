"""Takes the plugin's framing off lines, and sorts them by attempt."""

import functools
import os
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from podlight.agent.lines.table import RECORD, Column, Lines
from podlight.model.attempt import AttemptId
from podlight.model.console import MAX_HEAD_BYTES, Head, parse_head
from podlight.stores.copying import BLOCK, gather
from podlight.stores.scanning import first_true

_TEXT = -1
_CONTROL = -2
_SLOT_BITS = 16
_FEW_RECORDS = 16
"""Up to this many heads, as on a task's own console, are read faster one by one."""
_FACTORS = np.frombuffer(os.urandom(MAX_HEAD_BYTES), np.uint64) | 1
_parse_head = functools.lru_cache(maxsize=2048)(parse_head)


class ControlRecord(NamedTuple):
    """This is a record of the plugin's that is not a log line: a fact or a `hello`."""

    head: Head
    payload: bytes
    time: int


class _Groups(dict[bytes, int]):
    """Maps a head to its lines' group, or to what else they are. Group 0 is the console's."""

    def __init__(self, own: AttemptId | None) -> None:
        self._own = own
        self.numbers: dict[AttemptId | None, int] = {None: 0}

    def __missing__(self, text: bytes) -> int:
        head = _parse_head(text)
        if not isinstance(head, Head) or (self._own and not _is_own(head, self._own)):
            self[text] = _TEXT
        elif head.kind != "line":
            self[text] = _CONTROL
        else:
            owner = None if self._own else head.attempt
            self[text] = self.numbers.setdefault(owner, len(self.numbers))
        return self[text]


def unframe(
    lines: Lines, own: AttemptId | None
) -> tuple[dict[AttemptId | None, Lines], list[ControlRecord]]:
    """Strip each record's head, and sort the lines by attempt. With *own*, all are that one's."""
    groups = _Groups(own)
    heads, keys = _read_heads(lines, groups)

    controls = []
    for at in (keys == _CONTROL).nonzero()[0].tolist():
        text, _, payload = lines.text(at).partition(b"\t")
        if isinstance(head := _parse_head(text), Head):
            controls.append(ControlRecord(head, payload, int(lines.times[at])))
    cuts = (heads + 1) * (keys >= 0)
    lines.starts[:] += cuts
    lines.sizes[:] -= cuts
    keys[keys == _TEXT] = 0
    if len(groups.numbers) == 1:
        rest = lines.without((keys == _CONTROL).nonzero()[0].tolist())
        return {None: rest} if rest else {}, controls

    # Small numbers sort in linear time.
    order = (
        (keys - _CONTROL).astype(np.min_scalar_type(len(groups.numbers) + 1)).argsort(kind="stable")
    )
    ordered = Lines(lines.data, lines.table.take(order, axis=1))
    bounds = keys[order].searchsorted(np.arange(len(groups.numbers) + 1)).tolist()
    by_attempt = {
        attempt: ordered[bounds[number] : bounds[number + 1]]
        for attempt, number in groups.numbers.items()
        if bounds[number] < bounds[number + 1]
    }
    return by_attempt, controls


def _read_heads(lines: Lines, groups: _Groups) -> tuple[Column, Column]:
    """Return the size and the group of each line's head. Python sees each distinct head once."""
    heads = np.zeros(len(lines), np.int64)
    keys = np.full(len(lines), _TEXT)
    at = (lines.flags & RECORD != 0).nonzero()[0]
    if len(at) <= _FEW_RECORDS:
        for row in at.tolist():
            start, size = lines.starts.item(row), min(lines.sizes.item(row), MAX_HEAD_BYTES)
            if (tab := lines.data.find(b"\t", start, start + size)) >= 0:
                heads[row], keys[row] = tab - start, groups[bytes(lines.data[start:tab])]
        return heads, keys
    width = BLOCK
    while len(at) and width <= MAX_HEAD_BYTES:
        starts, sizes = lines.starts[at], lines.sizes[at]
        lines.data += bytes(width - BLOCK)
        rows = gather(lines.data, starts, width)
        tabs = first_true(rows == 9)
        whole = tabs < np.minimum(sizes, width)
        tabs *= whole
        rows &= gather(b"\xff" * width + bytes(width), width - tabs - whole, width)
        equals = _find_equal_rows(rows.view(np.uint64))
        numbers = np.empty_like(at)
        for row in (equals == np.arange(len(at))).nonzero()[0].tolist():
            numbers[row] = groups[rows[row, : tabs[row]].tobytes()]
        heads[at], keys[at] = tabs, numbers[equals]
        at = at[~whole & (sizes > width)]
        width *= 2
    return heads, keys


def _find_equal_rows(rows: NDArray[np.uint64]) -> Column:
    """Return, for each row, the place of one that equals it. Equal rows get the same one."""
    count, words = rows.shape
    slots = (np.einsum("ij,j", rows, _FACTORS[:words]) >> (64 - _SLOT_BITS)).view(np.int64)
    rows_by_slot = np.empty(1 << _SLOT_BITS, np.int64)
    rows_by_slot[slots] = np.arange(count)
    equals: Column = rows_by_slot[slots]
    unequal = rows.take(equals, axis=0) != rows
    if unequal.any():
        others = unequal.any(axis=1).nonzero()[0]
        # Heads that share a slot are sorted instead, which takes little time however many do.
        whole = rows[others].view(f"V{words * 8}")[:, 0]
        _, firsts, inverse = np.unique(whole, return_index=True, return_inverse=True)
        equals[others] = others[firsts[inverse]]
    return equals


def _is_own(head: Head, own: AttemptId) -> bool:
    if head.attempt and head.attempt.loop and not own.loop:
        # The executor's own annotations know no loop, and give its pass as the map index.
        return msgspec.structs.replace(head.attempt, loop="", map_index=own.map_index) == own
    return head.attempt in (None, own)
