"""Carries a task's log records, events and raw output to its local task job, through one pipe.

Being one pipe keeps their order, so a secret is known to the job before any output that holds it.
A message starts with a random token, which lets it stand in the middle of a raw line, and goes in
slices that the kernel writes whole::

    <token> <writer> <"+" if more slices follow, else "."><slice of ASCII JSON>\\n
"""

import json
import os
import threading
from collections.abc import Iterator
from typing import Any

from podlight_airflow.console import write_all

MAX_RAW_LINE = 1 << 20
_SLICE = 4000


class ChannelWriter:
    """Writes messages to the pipe. It stays usable in forked processes."""

    def __init__(self, fd: int, token: str) -> None:
        self.fd = fd
        self.token = token

    def send(self, kind: str, body: Any) -> None:
        text = json.dumps([kind, body]).encode()
        # The id keeps a signal handler's message apart from the one that it interrupts.
        head = b"%b %d.%x.%x " % (self.token.encode(), os.getpid(), threading.get_ident(), id(text))
        for at in range(0, len(text), _SLICE):
            more = b"+" if at + _SLICE < len(text) else b"."
            write_all(self.fd, b"%b%b%b\n" % (head, more, text[at : at + _SLICE]))


class ChannelParser:
    """Splits what the pipe yields into messages. A raw line comes as the kind `output`."""

    def __init__(self, token: str) -> None:
        self._token = f"{token} ".encode()
        self._unfinished = b""
        self._raw = bytearray()
        self._slices: dict[bytes, list[bytes]] = {}

    def feed(self, data: bytes) -> Iterator[tuple[str, Any]]:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            raw, is_message, rest = line.partition(self._token)
            self._raw += raw
            if not is_message:
                yield self._take_raw()
                continue
            writer, _, rest = rest.partition(b" ")
            self._slices.setdefault(writer, []).append(rest[1:])
            if rest.startswith(b"."):
                kind, body = json.loads(b"".join(self._slices.pop(writer)))
                yield kind, body
        # A message's slice is shorter than this, so what precedes it can only be raw output.
        keep = 2 * _SLICE
        self._raw += self._unfinished[:-keep]
        self._unfinished = self._unfinished[-keep:]
        if len(self._raw) > MAX_RAW_LINE:
            yield self._take_raw()

    def finish(self) -> Iterator[tuple[str, Any]]:
        """The last raw line, if no newline ended it."""
        self._raw += self._unfinished
        self._unfinished = b""
        if self._raw:
            yield self._take_raw()

    def _take_raw(self) -> tuple[str, str]:
        text = self._raw.decode(errors="replace").rstrip()
        self._raw.clear()
        return "output", text
