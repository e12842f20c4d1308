"""Follows one log through the kubelet's rotations: `0.log`, `0.log.<time>`, `0.log.<time>.gz`.

Files are known by their first line, since gzip changes an inode and the next file reuses it. Every
file with unread lines is held open, so that deleting it takes nothing away.
"""

import errno
import gzip
import hashlib
import io
import logging
import os
import resource
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

MAX_DELETED = 32
"""How many deleted files of one log are held. Each keeps its disk space from the node."""
_HEAD_BYTES = 256
_NOTHING = memoryview(b"")
READ_ERRORS = (OSError, EOFError, zlib.error)
_PROBLEMS = {errno.EMFILE: "open_files", errno.ENFILE: "open_files", errno.EACCES: "permissions"}
_REMEDIES = {
    "open_files": ": raise the agent's limit of open files (ulimit -n)",
    "permissions": ": the agent's user or group must be able to read pod logs. On CRI-O, conmon"
    " before 2.1.13 creates them with mode 0600: upgrade it, or see docs/install.md#cri-o",
}


class FilePosition(NamedTuple):
    """This says how far a log has been read."""

    fingerprint: int = 0
    offset: int = 0
    finished: tuple[int, ...] = ()
    """The fingerprints of earlier files."""


class _PositionalReader(io.RawIOBase):
    """Reads a descriptor from its start, whoever else reads it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        data = os.pread(self._descriptor, size, self._offset)
        self._offset += len(data)
        return data


class _LineCursor:
    """Reads whole lines from an open file, plain or gzipped. It does not own the descriptor."""

    def __init__(self, descriptor: int, zipped: bool, offset: int = 0) -> None:
        self.offset = offset
        self.full = False
        """The last read stopped at its size, so there is probably more."""
        self._descriptor = descriptor
        self._unzipper = gzip.GzipFile(fileobj=_PositionalReader(descriptor)) if zipped else None
        self._unzipped = b""

    def peek(self, size: int) -> bytes:
        """Return up to *size* bytes, without moving on."""
        if not self._unzipper:
            return os.pread(self._descriptor, size, self.offset)
        if not self._unzipped:
            self._unzipper.seek(self.offset)
        self._unzipped += self._unzipper.read(max(size - len(self._unzipped), 0))
        return self._unzipped[:size]

    def read(self, size: int, final: bool) -> memoryview:
        """Return whole lines of at most *size* bytes in all, or that much of a longer line.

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


class _OpenFile:
    """This is one file of a log, held open."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.zipped = path.suffix == ".gz"
        self.rotated = path.suffix != ".log"
        self._fingerprint = 0
        self.preview: _LineCursor | None = None
        try:
            status = os.fstat(self.descriptor)
            self.inode = (status.st_dev, status.st_ino)
            if not stat.S_ISREG(status.st_mode):
                raise OSError("it is not a regular file")
            self.fingerprint()
        except READ_ERRORS:
            self.close()
            raise

    def cursor(self, offset: int = 0) -> _LineCursor:
        return _LineCursor(self.descriptor, self.zipped, offset)

    def fingerprint(self, again: bool = False) -> int:
        """Return a hash of the first line, or 0 until the file has one."""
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
    """Reads the log called *name* in *folder*, or its copy in *copies*."""

    def __init__(self, folder: Path, name: str, copies: Path) -> None:
        self._folder = folder
        self._name = name
        self._copies = copies
        self._files: list[_OpenFile] = []
        self._cursor: _LineCursor | None = None
        self._resuming = False
        self.position = FilePosition()
        self.gone = False
        """None of its files is in the folder any more."""
        self.behind = True
        """The last read left something unread."""
        self.gaps = 0
        """How many times lines were deleted or skipped unread."""
        self.unreadable: dict[str, str] = {}
        """By file name, why it is not open: `open_files`, `permissions` or `other`."""

    def refresh(self) -> None:
        """Open the files that have appeared."""
        for _ in range(5):
            # A missing file was rotated or gzipped since the listing, so list again.
            with suppress(FileNotFoundError):
                self._open_new()
                break
        if self._resuming:
            self.resume(self.position)

    def resume(self, position: FilePosition) -> None:
        """Go on from where an earlier reader stopped. Call it before the first read."""
        self.position = position
        current = self._find(position.fingerprint)
        for file in self._files.copy():
            if file is not current and file.rotated and file.fingerprint() in position.finished:
                self._drop(file)
        # The file to go on in may be one that has yet to be opened.
        pending = self.lacks_descriptors() or bool(self.unreadable and not self._files)
        self._resuming = pending and not current
        if current:
            self._files.remove(current)
            self._files.insert(0, current)
        elif position.fingerprint and not pending:
            self.gaps += 1
            self._finish_current()

    def read(self, size: int, final: bool = False) -> memoryview:
        """Return the next lines, as the cursor gives them. *final*: no more will be written."""
        while self._files and not self._resuming:
            file = self._files[0]
            try:
                # The runtime writes to a rotated file until it has opened the next one.
                superseded = any(later.status().st_size for later in self._files[1:])
                self._cursor = self._cursor or file.cursor(self.position.offset)
                if data := self._cursor.read(size, final or superseded):
                    finished = self.position.finished
                    self.position = FilePosition(file.fingerprint(), self._cursor.offset, finished)
                    self.behind = self._cursor.full or superseded
                    return data
                if not superseded and not self._was_truncated(file):
                    break
            except READ_ERRORS as error:
                log.warning("cannot read on in %s: %s", self._folder / self._name, error)
                self.gaps += 1
                if len(self._files) == 1 and not file.zipped:
                    break
                superseded = True
            if superseded:
                self.position = self.position._replace(fingerprint=file.fingerprint())
                self._drop(file)
            self._finish_current()
        self.behind = False
        return _NOTHING

    def preview(self, size: int) -> memoryview:
        """Return the next lines that no preview has shown, without moving the position."""
        for file in self._files:
            file.preview = file.preview or file.cursor()
            try:
                if data := file.preview.read(size, final=False):
                    return data
            except READ_ERRORS:
                continue  # `read` reports that.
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
        """Say whether the first file is a rotated one, so that earlier ones may be gone."""
        return bool(self._files) and self._files[0].rotated

    def lacks_descriptors(self) -> bool:
        return "open_files" in self.unreadable.values()

    def holds_deleted(self) -> bool:
        return bool(self._files) and not self._files[0].status().st_nlink

    def size(self) -> int:
        return sum(file.status().st_size for file in self._files)

    def keep_copies(self) -> None:
        """Copy the held files to where `refresh` finds them after a restart."""
        import shutil  # It loads three compression libraries, and few agents ever get here.

        self._copies.mkdir(parents=True, exist_ok=True)
        for number, file in enumerate(self._files):
            live = file is self._files[-1] and not file.zipped
            name = self._name if live else f"{self._name}.{number:04}{'.gz' * file.zipped}"
            unfinished = self._copies / f"{name}.tmp"
            shutil.copyfile(f"/proc/self/fd/{file.descriptor}", unfinished)
            unfinished.rename(self._copies / name)

    def remove_copies(self) -> None:
        with suppress(OSError):  # Another log of this pod may still have copies there.
            for path in self._list(self._copies):
                path.unlink(missing_ok=True)
            self._copies.rmdir()
            self._copies.parent.rmdir()

    def close(self) -> None:
        for file in self._files.copy():
            self._drop(file)

    def _list(self, folder: Path) -> list[Path]:
        """Return the log's files, oldest first: the rotations by their names, then the live one."""
        try:
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        rotated = [name for name in names if name.startswith(f"{self._name}.")]
        ordered = rotated + [self._name] * (self._name in names)
        return [folder / name for name in ordered if not name.endswith(".tmp")]

    def _open_new(self) -> None:
        known_problems = self.unreadable
        self.unreadable = {}
        try:
            paths = self._list(self._folder)
            self.gone = not paths
            self.gaps += self.gone and bool(known_problems)
            paths = paths or ([] if self._files else self._list(self._copies))
        except OSError as error:
            return self._note_unreadable(self._folder, error, known_problems)
        current_is_listed = not self._files
        for path in paths:
            if self.lacks_descriptors():
                break  # A later file must not be read before this one.
            try:
                file = _OpenFile(path)
            except READ_ERRORS as error:
                if isinstance(error, FileNotFoundError) and not path.is_symlink():
                    raise
                self._note_unreadable(path, error, known_problems)
                continue
            known = next((held for held in self._files if held.inode == file.inode), None)
            known = known or (self._find(file.fingerprint()) if file.rotated else None)
            if known:
                known.rotated = file.rotated
                current_is_listed |= known is self._files[-1]
            if known or (file.rotated and file.fingerprint() in self.position.finished):
                file.close()
                continue
            if file.descriptor >= _descriptor_limit(is_rotation=bool(self._files)):
                file.close()
                too_many = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                self._note_unreadable(path, too_many, known_problems)
                break
            # Nothing links this rotation to the files that we know: others may have come between.
            self.gaps += file.rotated and not current_is_listed
            current_is_listed = True
            self._files.append(file)
            self.behind = True
        deleted = [file for file in self._files[1:] if not file.status().st_nlink]
        for file in deleted[:-MAX_DELETED]:
            self.gaps += 1
            self._drop(file)
        return None

    def _note_unreadable(self, path: Path, error: Exception, known: dict[str, str]) -> None:
        problem = self.unreadable[path.name] = _PROBLEMS.get(getattr(error, "errno", 0), "other")
        if known.get(path.name) != problem:
            cause = getattr(error, "strerror", None) or error
            log.warning(
                "cannot read %s (%s), and will try again%s", path, cause, _REMEDIES.get(problem, "")
            )

    def _find(self, fingerprint: int) -> _OpenFile | None:
        files = self._files if fingerprint else ()
        return next((file for file in files if file.fingerprint() == fingerprint), None)

    def _was_truncated(self, file: _OpenFile) -> bool:
        if file.zipped or file.status().st_size >= self.position.offset:
            return False
        file.fingerprint(again=True)
        return True

    def _finish_current(self) -> None:
        finished = (*self.position.finished[-127:], self.position.fingerprint)
        self.position = FilePosition(finished=finished)
        self._cursor = None

    def _drop(self, file: _OpenFile) -> None:
        if file is self._files[0]:
            self._cursor = None
        self._files.remove(file)
        file.close()


def _descriptor_limit(is_rotation: bool) -> int:
    """Return the lowest descriptor that a log may not keep. The rest is for the spool and sockets.

    A log that is being read gets a little more, or it could never get past a rotation.
    """
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    reserve = min(max(limit // 4, 24), 1024)
    return limit - (reserve * 3 // 4 if is_rotation else reserve)
