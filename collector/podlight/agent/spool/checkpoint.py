"""This module saves the agent's state, so that a crash at any moment leaves a whole one.

Two files are overwritten in turn, without waiting for the disk: that is cheap, and survives the
death of the process. They count only until the machine restarts, since they may then be ahead of
the batches. A third is written every few seconds, after those batches have reached the disk.
"""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from podlight.agent.spool.sealed import Damaged, seal, unseal

log = logging.getLogger(__name__)


class _StoredCheckpoint(msgspec.Struct):
    """This is version 1 of a checkpoint on disk. Its names are fixed."""

    generation: int
    boot: str
    batches: int
    state: msgspec.Raw


class LoadedCheckpoint(NamedTuple):
    """This is the newest checkpoint that can be trusted."""

    state: bytes | None
    batches: int
    """How many batches had been numbered."""
    exact: bool
    """It is the last one saved, so the lines of any later batch will be read again."""


class Checkpoint:
    """It stores an encoded state, whose content is the caller's."""

    def __init__(self, folder: Path, boot: str) -> None:
        self._boot = boot
        self._slots = [folder / "checkpoint.0", folder / "checkpoint.1"]
        self._synced = folder / "checkpoint.synced"
        self._generation = 0

    def load(self) -> LoadedCheckpoint:
        found = []
        exact = True
        for path in (*self._slots, self._synced):
            try:
                if data := path.read_bytes():
                    saved = msgspec.msgpack.decode(unseal(data), type=_StoredCheckpoint)
                    self._generation = max(self._generation, saved.generation)
                    if saved.boot == self._boot or path == self._synced:
                        found.append(saved)
            except FileNotFoundError:
                continue
            except (Damaged, OSError):
                log.warning("%s is corrupt: some lines may be sent twice", path)
                exact = False
        if not found:
            return LoadedCheckpoint(None, 0, exact=False)
        last = max(found, key=lambda saved: saved.generation)
        return LoadedCheckpoint(bytes(last.state), last.batches, exact and last.boot == self._boot)

    def save(self, state: bytes, batches: int) -> bytes:
        """Save *state*, and return what to pass to `sync`."""
        saved = _StoredCheckpoint(self._generation + 1, self._boot, batches, msgspec.Raw(state))
        data = seal(msgspec.msgpack.encode(saved))
        # Not truncated, so that it needs no new block on a full disk.
        descriptor = os.open(self._slots[saved.generation % 2], os.O_WRONLY | os.O_CREAT, 0o600)
        with open(descriptor, "wb") as file:
            file.write(data)
        self._generation += 1
        return data

    def sync(self, data: bytes, batches: Iterable[str]) -> None:
        """Make *batches*, then the saved *data*, survive a power cut. Any thread may call it."""
        folders = set()
        for path in batches:
            if flush(path):
                folders.add(os.path.dirname(path))
        for folder in folders:
            flush(folder)
        unfinished = self._synced.with_suffix(".tmp")
        unfinished.write_bytes(data)
        flush(unfinished)
        unfinished.rename(self._synced)


def check_format(folder: Path) -> None:
    """Refuse what a newer agent saved, even while that one is still saving."""
    for path in folder.glob("checkpoint.*"):
        with suppress(Damaged, OSError):
            unseal(path.read_bytes())


def flush(path: str | Path) -> bool:
    """Write a file or a folder to the disk. False if it is gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return True
