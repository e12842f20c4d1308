"""Hashes a task's DAG file, params and conf, so that a change shows and their contents do not."""

import hashlib
import hmac
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from podlight_airflow import versions

_MAX_FILE_BYTES = 4 << 20
_DIGITS = 12


def hash_dag_file(path: str) -> str:
    """A DAG in a zip archive has the archive's hash. Empty if the file cannot be read."""
    with suppress(OSError), open(re.sub(r"(?<=\.zip)/.*", "", path), "rb") as file:
        return hashlib.sha256(file.read(_MAX_FILE_BYTES)).hexdigest()[:_DIGITS]
    return ""


def _read_key() -> str:
    """Return Airflow's Fernet key, which is random and the same in all the pods of an install."""
    return versions.get_option("core", "fernet_key").partition(",")[0].strip()


def hash_values(dag_id: str, values: Mapping[str, Any] | None) -> str:
    """Return the key's id and a keyed hash, or nothing without a key: plain hashes can be guessed.

    Equal values have unrelated hashes in two DAGs.
    """
    if not (key := _read_key()):
        return ""
    try:
        text = json.dumps([dag_id, dict((values or {}).items())], sort_keys=True, default=_simplify)
    except (TypeError, ValueError, RecursionError):
        return ""
    return f"{_sign(key, 'key id')[:6]}:{_sign(key, text)}"


def _sign(key: str, text: str) -> str:
    return hmac.new(key.encode(), f"podlight {text}".encode(), "sha256").hexdigest()[:_DIGITS]


def _simplify(value: object) -> object:
    """Return what is the same in every process: not an address, nor the order of a set."""
    if type(value).__name__ == "Param":
        return getattr(value, "value", None)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
