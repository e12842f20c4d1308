"""Takes the plugin's framing off lines, and sorts them by attempt."""

import functools
from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from podlight.agent.lines.table import RECORD, Lines
from podlight.model.attempt import AttemptId
from podlight.model.console import Head, parse_head


class Signal(NamedTuple):
    """A record that is not a log line."""

    head: Head
    payload: bytes
    time: int


_parse_head = functools.lru_cache(maxsize=4096)(parse_head)


def unframe(
    lines: Lines, own: AttemptId | None
) -> tuple[dict[AttemptId | None, Lines], list[Signal]]:
    """Strip each record's head, and sort the lines by attempt. With *own*, all are that one's."""
    texts = lines.texts
    by_head: defaultdict[bytes, list[int]] = defaultdict(list)
    for at in lines.find(RECORD):
        head, _, texts[at] = texts[at].partition(b"\t")
        by_head[head].append(at)

    owner_of: dict[AttemptId | None, int] = {None: 0}
    places: list[int] = []
    keys, cuts, counts = [], [], []
    signals = []
    for head, positions in by_head.items():
        parsed = _parse_head(head)
        if not isinstance(parsed, Head) or (own and not _is_own(parsed, own)):
            for at in positions:
                texts[at] = (head + b"\t" + texts[at])[: lines.sizes[at]]
            key, cut = 0, 0
        elif parsed.kind == "line":
            key = owner_of.setdefault(None if own else parsed.attempt, len(owner_of))
            cut = len(head) + 1
        else:
            signals += [Signal(parsed, texts[at], int(lines.times[at])) for at in positions]
            key, cut = len(texts) + 1, 0
        places += positions
        keys.append(key)
        cuts.append(cut)
        counts.append(len(positions))

    where = np.array(places, np.intp)
    lines.sizes[where] = np.maximum(lines.sizes[where] - np.repeat(cuts, counts), 0)
    key_of = np.zeros(len(texts), np.int32)
    key_of[where] = np.repeat(keys, counts)
    order = key_of.argsort(kind="stable")
    ordered = Lines([texts[at] for at in order.tolist()], lines.table.take(order, axis=1))
    bounds = key_of[order].searchsorted(range(len(owner_of) + 1)).tolist()
    groups = {
        attempt: ordered[bounds[key] : bounds[key + 1]]
        for attempt, key in owner_of.items()
        if bounds[key] < bounds[key + 1]
    }
    return groups, sorted(signals, key=lambda signal: signal.time)


def _is_own(head: Head, own: AttemptId) -> bool:
    if head.attempt and head.attempt.loop and not own.loop:
        # The executor's own annotations know no loop, and give its pass as the map index.
        return msgspec.structs.replace(head.attempt, loop="", map_index=own.map_index) == own
    return head.attempt in (None, own)
