"""Takes the plugin's framing off lines, and sorts them by attempt."""

import functools
from typing import NamedTuple

import msgspec
import numpy as np

from podlight.agent.lines.table import RECORD, Lines
from podlight.model.attempt import AttemptId
from podlight.model.console import Head, parse_head
from podlight.stores.copying import at_every_byte

_TEXT = -1
_SIGNAL = -2
_MAX_HEAD_BYTES = 8192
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
    heads = lines.heads * ((lines.flags & RECORD != 0) & (lines.heads < _MAX_HEAD_BYTES))
    # A chunk has room for fewer heads than 16 bits can number, and those sort in linear time.
    keys = np.full(len(lines), _TEXT, np.int16)
    for size in (np.bincount(heads)[1:].nonzero()[0] + 1).tolist():
        same = (heads == size).nonzero()[0]
        texts = at_every_byte(lines.data, size)[lines.starts[same]].tolist()
        keys[same] = np.fromiter(map(groups.__getitem__, texts), keys.dtype, len(texts))

    signals = []
    for at in (keys == _SIGNAL).nonzero()[0].tolist():
        text, _, payload = lines.text(at).partition(b"\t")
        if isinstance(head := _parse_head(text), Head):
            signals.append(Signal(head, payload, int(lines.times[at])))
    cuts = (heads + 1) * (keys >= 0)
    lines.starts[:] += cuts
    lines.sizes[:] -= cuts
    keys[keys == _TEXT] = 0

    order = keys.argsort(kind="stable")
    ordered = Lines(lines.data, lines.table.take(order, axis=1))
    bounds = keys[order].searchsorted(np.arange(len(groups.numbers) + 1)).tolist()
    by_attempt = {
        attempt: ordered[bounds[number] : bounds[number + 1]]
        for attempt, number in groups.numbers.items()
        if bounds[number] < bounds[number + 1]
    }
    return by_attempt, signals


def _is_own(head: Head, own: AttemptId) -> bool:
    if head.attempt and head.attempt.loop and not own.loop:
        # The executor's own annotations know no loop, and give its pass as the map index.
        return msgspec.structs.replace(head.attempt, loop="", map_index=own.map_index) == own
    return head.attempt in (None, own)
