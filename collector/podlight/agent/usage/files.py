"""Reads the kernel's small text files, thousands of times a second."""

import os


def read_file(path: str) -> bytes:
    """The whole file, or nothing if it cannot be read: a pod's files go at any moment."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # A table in /proc comes a page at a time, so a short read is not yet its end.
            parts = []
            while part := os.read(descriptor, 16384):
                parts.append(part)
            return b"".join(parts)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def read_number(path: str) -> int | None:
    """The value in a file that holds one."""
    text = read_file(path).strip()
    return int(text) if text.isdigit() else None


def find_number(text: bytes, key: bytes) -> int | None:
    """The value on the line `key value`."""
    value = (b"\n" + text).partition(b"\n%b " % key)[2].partition(b"\n")[0]
    return int(value) if value.isdigit() else None


def list_folders(path: str) -> list[str]:
    """The names of the folders in *path*, or none if it cannot be read."""
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
