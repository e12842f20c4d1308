"""Follows one log through the kubelet's rotations: `0.log`, `0.log.<time>`, `0.log.<time>.gz`.

Files are known by their first line, since gzip changes an inode and the next file reuses it. Every
file with unread lines is held open, so that deleting it takes nothing away.
"""

import hashlib
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

import msgspec

from podlight.agent.files.cursor import READ_ERRORS, Cursor

log = logging.getLogger(__name__)

MAX_DELETED = 32
"""How many deleted files of one log are held. Each keeps its disk space from the node."""
_HEAD_BYTES = 256
_NOTHING = memoryview(b"")


class Position(msgspec.Struct, array_like=True):
    """How far a log has been read."""

    fingerprint: int = 0
    offset: int = 0
    finished: list[int] = []
    """The fingerprints of earlier files."""


class _File:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.zipped = path.suffix == ".gz"
        self.rotated = path.suffix != ".log"
        self._fingerprint = 0
        self.preview: Cursor | None = None
        try:
            status = os.fstat(self.descriptor)
            self.inode = (status.st_dev, status.st_ino)
            if not stat.S_ISREG(status.st_mode):
                raise OSError("it is not a regular file")
            self.fingerprint()
        except READ_ERRORS:
            self.close()
            raise

    def cursor(self, offset: int = 0) -> Cursor:
        return Cursor(self.descriptor, self.zipped, offset)

    def fingerprint(self, again: bool = False) -> int:
        """0 until the file has a first line."""
        if again or not self._fingerprint:
            first, newline, _ = self.cursor().peek(_HEAD_BYTES).partition(b"\n")
            digest = hashlib.blake2b(first, digest_size=7).digest()
            self._fingerprint = int.from_bytes(digest) * bool(newline or len(first) == _HEAD_BYTES)
        return self._fingerprint

    def status(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)


class Tailer:
    """The files of the log called *name* in *folder*, and copies of deleted ones in *copies*."""

    def __init__(self, folder: Path, name: str, copies: Path) -> None:
        self._folder = folder
        self._name = name
        self._copies = copies
        self._files: list[_File] = []
        self._cursor: Cursor | None = None
        self.position = Position()
        self.gone = False
        """None of its files is in the folder any more."""
        self.behind = True
        """The last read left something unread."""
        self.gap = False
        """Lines went by unread. Whoever takes note of that resets it."""
        self.unreadable: set[str] = set()

    def refresh(self) -> None:
        """Open the files that have appeared."""
        for _ in range(5):
            try:
                return self._open_new()
            except FileNotFoundError:
                continue  # It was rotated or gzipped since the listing, so list again.
        return None

    def resume(self, position: Position) -> None:
        """Go on from where an earlier reader stopped. Call it before the first read."""
        self.position = position
        current = self._find(position.fingerprint)
        for file in self._files.copy():
            if file is not current and file.rotated and file.fingerprint() in position.finished:
                self._drop(file)
        if current:
            self._files.remove(current)
            self._files.insert(0, current)
        elif position.fingerprint:
            self.gap = True
            self._finish_current()

    def read(self, size: int, final: bool = False) -> memoryview:
        """The next lines, as `Cursor.read` gives them. *final*: no more will be written."""
        while self._files:
            file = self._files[0]
            try:
                # The runtime writes to a rotated file until it has opened the next one.
                superseded = any(later.status().st_size for later in self._files[1:])
                self._cursor = self._cursor or file.cursor(self.position.offset)
                if data := self._cursor.read(size, final or superseded):
                    self.position.fingerprint = file.fingerprint()
                    self.position.offset = self._cursor.offset
                    self.behind = self._cursor.full or superseded
                    return data
                if not superseded and not self._was_truncated(file):
                    break
            except READ_ERRORS as error:
                log.warning("cannot read on in %s: %s", self._folder / self._name, error)
                self.gap = True
                if len(self._files) == 1 and not file.zipped:
                    break
                superseded = True
            if superseded:
                self.position.fingerprint = file.fingerprint()
                self._drop(file)
            self._finish_current()
        self.behind = False
        return _NOTHING

    def preview(self, size: int) -> memoryview:
        """The next lines that no preview has shown, without moving the position."""
        for file in self._files:
            file.preview = file.preview or file.cursor()
            try:
                if data := file.preview.read(size, final=False):
                    return data
            except READ_ERRORS:
                continue  # Reading it in earnest reports that.
        return _NOTHING

    def first_bytes(self) -> bytes:
        try:
            return self._files[0].cursor().peek(_HEAD_BYTES) if self._files else b""
        except READ_ERRORS:
            return b""

    def newest_descriptor(self) -> int | None:
        return self._files[-1].descriptor if self._files else None

    def has_begun(self) -> bool:
        return bool(self.position.fingerprint or self.position.finished)

    def began_rotated(self) -> bool:
        """Whether the first file is a rotated one, so that earlier ones may be gone."""
        return bool(self._files) and self._files[0].rotated

    def holds_deleted(self) -> bool:
        return bool(self._files) and not self._files[0].status().st_nlink

    def size(self) -> int:
        return sum(file.status().st_size for file in self._files)

    def keep_copies(self) -> None:
        """Copy the held files to where `refresh` finds them after a restart."""
        self._copies.mkdir(parents=True, exist_ok=True)
        for number, file in enumerate(self._files):
            live = file is self._files[-1] and not file.zipped
            name = self._name if live else f"{self._name}.{number:04}{'.gz' * file.zipped}"
            unfinished = self._copies / f"{name}.tmp"
            shutil.copyfile(f"/proc/self/fd/{file.descriptor}", unfinished)
            unfinished.rename(self._copies / name)

    def remove_copies(self) -> None:
        for path in self._list(self._copies):
            path.unlink(missing_ok=True)
        try:
            self._copies.rmdir()
            self._copies.parent.rmdir()
        except OSError:
            pass  # Another log of this pod still has copies there.

    def close(self) -> None:
        for file in self._files.copy():
            self._drop(file)

    def _list(self, folder: Path) -> Iterator[Path]:
        """Oldest first: the rotations by their names, then the live file."""
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            return
        for name in names:
            if name.startswith(f"{self._name}.") and not name.endswith(".tmp"):
                yield folder / name
        if self._name in names:
            yield folder / self._name

    def _open_new(self) -> None:
        paths = list(self._list(self._folder))
        self.gone = not paths
        self.unreadable &= {path.name for path in paths}
        current_is_listed = not self._files
        for path in paths or (() if self._files else self._list(self._copies)):
            if not (file := self._open(path)):
                continue
            known = next((held for held in self._files if held.inode == file.inode), None)
            known = known or (self._find(file.fingerprint()) if file.rotated else None)
            if known:
                known.rotated = file.rotated
                current_is_listed |= known is self._files[-1]
            if known or (file.rotated and file.fingerprint() in self.position.finished):
                file.close()
                continue
            # Nothing links this rotation to the files that we know: others may have come between.
            self.gap |= file.rotated and not current_is_listed
            current_is_listed = True
            self._files.append(file)
            self.behind = True
        deleted = [file for file in self._files[1:] if not file.status().st_nlink]
        for file in deleted[:-MAX_DELETED]:
            self.gap = True
            self._drop(file)

    def _open(self, path: Path) -> _File | None:
        try:
            file = _File(path)
        except READ_ERRORS as error:
            if isinstance(error, FileNotFoundError) and not path.is_symlink():
                raise
            if path.name not in self.unreadable:
                log.warning("cannot read %s, and will try again: %s", path, error)
            self.unreadable.add(path.name)
            return None
        self.unreadable.discard(path.name)
        return file

    def _find(self, fingerprint: int) -> _File | None:
        files = self._files if fingerprint else ()
        return next((file for file in files if file.fingerprint() == fingerprint), None)

    def _was_truncated(self, file: _File) -> bool:
        if file.zipped or file.status().st_size >= self.position.offset:
            return False
        file.fingerprint(again=True)
        return True

    def _finish_current(self) -> None:
        finished = [*self.position.finished[-127:], self.position.fingerprint]
        self.position = Position(finished=finished)
        self._cursor = None

    def _drop(self, file: _File) -> None:
        if file is self._files[0]:
            self._cursor = None
        self._files.remove(file)
        file.close()
