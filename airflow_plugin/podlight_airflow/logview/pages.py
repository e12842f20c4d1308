"""Lines in a temporary file, so that a log of any length takes little memory."""

import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from podlight.stores.reading import LineSource, StoredLine

_PAGE_CHARACTERS = 256 * 1024
_decode = msgspec.msgpack.Decoder(list[tuple[int, str, int]]).decode


class _Page(NamedTuple):
    offset: int
    size: int
    newest: int


class Pages:
    """One thread appends while others read. The file goes when the last of them lets go."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it outlives any block)
        weakref.finalize(self, self._file.close)
        self._sources: dict[LineSource, int] = {}
        self._pages: list[_Page] = []
        self._waiting: list[tuple[int, str, int]] = []
        self._characters = 0
        self.size = 0
        """In bytes, on disk."""

    @property
    def newest(self) -> int:
        """The time of the latest line that can be read, or zero."""
        return self._pages[-1].newest if self._pages else 0

    def append(self, line: StoredLine) -> None:
        source = self._sources.setdefault(line.source, len(self._sources))
        self._waiting.append((line.time, line.text, source))
        self._characters += len(line.text) + 32
        if self._characters >= _PAGE_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        page = zlib.compress(msgspec.msgpack.encode(self._waiting), 1)
        self._file.write(page)
        self._file.flush()
        newest = max(self.newest, max(time for time, _, _ in self._waiting))
        self._pages.append(_Page(self.size, len(page), newest))
        self.size += len(page)
        self._waiting, self._characters = [], 0

    def read(self, after: int, until: int) -> Iterator[StoredLine]:
        """The lines newer than *after*, up to and including the time *until*."""
        pages, sources = self._pages.copy(), list(self._sources)
        for page in pages:
            if page.newest > after:
                data = zlib.decompress(os.pread(self._file.fileno(), page.size, page.offset))
                for time, text, source in _decode(data):
                    if after < time <= until:
                        yield StoredLine(time, text, sources[source])
