"""Reads whole lines from an open log file, plain or gzipped."""

import gzip
import io
import os
import zlib

READ_ERRORS = (OSError, EOFError, zlib.error)


class _Reader(io.RawIOBase):
    """Reads a descriptor from its start, whoever else reads it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        data = os.pread(self._descriptor, size, self._offset)
        self._offset += len(data)
        return data


class Cursor:
    """A place in a file's content. It does not own the descriptor."""

    def __init__(self, descriptor: int, zipped: bool, offset: int = 0) -> None:
        self.offset = offset
        self.full = False
        """The last read stopped at its size, so there is probably more."""
        self._descriptor = descriptor
        self._unzipper = gzip.GzipFile(fileobj=_Reader(descriptor)) if zipped else None
        self._unzipped = b""

    def peek(self, size: int) -> bytes:
        """Up to *size* bytes, without moving on."""
        if not self._unzipper:
            return os.pread(self._descriptor, size, self.offset)
        if not self._unzipped:
            self._unzipper.seek(self.offset)
        self._unzipped += self._unzipper.read(max(size - len(self._unzipped), 0))
        return self._unzipped[:size]

    def read(self, size: int, final: bool) -> memoryview:
        """Whole lines of at most *size* bytes in all, or the first *size* bytes of a longer line.

        A last line without its newline waits for it, unless the file is *final*.
        """
        data = self.peek(size)
        self.full = len(data) == size
        end = data.rfind(b"\n") + 1
        if not end and (self.full or final):
            end = len(data)
        self.offset += end
        self._unzipped = self._unzipped[end:]
        if end and not self.full and data[end - 1] != 10:
            return memoryview(data + b"\n")
        return memoryview(data)[:end]
