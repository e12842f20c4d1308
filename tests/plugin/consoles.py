"""Reads back what the plugin printed, by the rules of the console format and nothing more."""

import json
from collections import defaultdict

import msgspec

from podlight.model.console import Piece, parse_head
from podlight.model.facts import ConsoleBody
from podlight.model.facts.task import Ended, Started

CANARY = "canary-7f3a9c"
QUOTED = f'it\'s "é" \\ {CANARY[::-1]}/+'
"""A password that every way of quoting changes."""


class Printed:
    """A console's records. `items[attempt]` has its lines, as text, and its facts, in order."""

    def __init__(self, data):
        self.data = data
        self.hellos, self.stray = [], []
        self.items = defaultdict(list)
        self._owner = None
        pieces = defaultdict(bytes)
        for line in data.split(b"\n")[:-1]:
            head, _, payload = line.partition(b"\t")
            if isinstance(piece := parse_head(head), Piece):
                pieces[piece.name] += payload[:-1]
                if piece.number == piece.total - 1:
                    self._take(pieces.pop(piece.name))
            else:
                self._take(line)

    @classmethod
    def from_pod_log(cls, path):
        entries = (line.split(b" ", 3) for line in path.read_bytes().split(b"\n")[:-1])
        streams = defaultdict(list)
        for _, stream, tag, text in entries:
            streams[stream].append(text + b"\n" * (tag == b"F"))
        return cls(b"".join(streams[b"stdout"] + streams[b"stderr"]))

    def _take(self, line):
        start, _, payload = line.partition(b"\t")
        head = parse_head(start)
        if head is None:
            (self.items[self._owner] if self._owner else self.stray).append(line.decode())
        elif head.kind == "hello":
            self.hellos.append(payload.decode())
            self._owner = head.attempt
        elif head.kind == "fact":
            self.items[head.attempt].append(msgspec.json.decode(payload, type=ConsoleBody))
        else:
            self.items[head.attempt].append(payload.decode())

    def select(self, kind, **ids):
        return [
            item
            for attempt, items in self.items.items()
            if all(getattr(attempt, name) == value for name, value in ids.items())
            for item in items
            if isinstance(item, kind)
        ]

    def lines(self, **ids):
        return self.select(str, **ids)

    def records(self, **ids):
        return [json.loads(line) for line in self.lines(**ids) if line.startswith("{")]

    def events(self, **ids):
        return [record["event"] for record in self.records(**ids)]

    def started(self, **ids):
        return self.select(Started, **ids)[-1]

    def ended(self, **ids):
        return self.select(Ended, **ids)[-1]
