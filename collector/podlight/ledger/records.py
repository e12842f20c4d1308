"""Loads and saves the records of attempts and pods."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.ledger.database import KEYS, delete_rows, execute_in, upsert
from podlight.ledger.schema import attempts, pods, records
from podlight.ledger.stored import decode_attempt, decode_pod, encode_attempt, encode_pod
from podlight.model.attempt import AttemptId
from podlight.model.evaluation import Progress
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.summary import Summary, summarize_all

_SUMMARIES_AT_ONCE = 500
_ID_COLUMNS = ("install", *AttemptId.__struct_fields__)
_SELECT_ATTEMPTS = sa.select(records.c.key, records.c.record, records.c.progress).where(
    records.c.key.in_(KEYS)
)
_SELECT_PODS = sa.select(pods.c.key, pods.c.record).where(pods.c.key.in_(KEYS))
_encode = msgspec.msgpack.Encoder().encode
_decode_progress = msgspec.msgpack.Decoder(Progress).decode


class Stored(NamedTuple):
    """An attempt as the ledger holds it."""

    record: AttemptRecord
    progress: Progress


class Change(NamedTuple):
    """An attempt that a transaction has touched."""

    key: bytes
    record: AttemptRecord
    pods: Mapping[str, PodRecord]
    summary: Summary
    progress: Progress
    settles: bool
    """The attempt is to be counted now: it is over, and all sources reported or timed out."""


def make_key(install: str, attempt: AttemptId, execution: int = 0) -> bytes:
    name = (install, attempt, execution) if execution else (install, attempt)
    return blake2b(_encode(name), digest_size=16).digest()


def make_pod_key(install: str, uid: str) -> str:
    return f"{install}/{uid}"


def list_pod_keys(record: AttemptRecord) -> list[str]:
    return [make_pod_key(record.install, uid) for uid in record.pods]


def load_attempts(connection: sa.Connection, keys: Collection[bytes]) -> dict[bytes, Stored]:
    rows = execute_in(connection, _SELECT_ATTEMPTS, keys)
    return {
        key: Stored(decode_attempt(record), _decode_progress(progress))
        for key, record, progress in rows
    }


def load_pods(connection: sa.Connection, keys: Collection[str]) -> dict[str, PodRecord]:
    rows = execute_in(connection, _SELECT_PODS, keys)
    return {key: decode_pod(record) for key, record in rows}


def pick_pods(record: AttemptRecord, by_key: Mapping[str, PodRecord]) -> dict[str, PodRecord]:
    """Return the attempt's pods by UID."""
    install = record.install
    return {uid: pod for uid in record.pods if (pod := by_key.get(make_pod_key(install, uid)))}


def summarize_stored(
    stored: Mapping[bytes, Stored], by_key: Mapping[str, PodRecord]
) -> list[Change]:
    """Return each attempt with its pods and its summary. *by_key* has the pods of all."""
    found = [one.record for one in stored.values()]
    own = [pick_pods(record, by_key) for record in found]
    progress = (one.progress for one in stored.values())
    return list(map(Change, stored, found, own, summarize_all(found, own), progress, repeat(False)))


def load_summaries(connection: sa.Connection, keys: Sequence[bytes]) -> dict[bytes, Summary]:
    """Return the summaries in the order of *keys*."""
    summaries: dict[bytes, Summary] = {}
    for start in range(0, len(keys), _SUMMARIES_AT_ONCE):
        stored = load_attempts(connection, keys[start : start + _SUMMARIES_AT_ONCE])
        wanted = {key for one in stored.values() for key in list_pod_keys(one.record)}
        loaded = load_pods(connection, wanted)
        summaries |= {one.key: one.summary for one in summarize_stored(stored, loaded)}
    return {key: summaries[key] for key in keys if key in summaries}


def delete_attempts(connection: sa.Connection, keys: Collection[bytes]) -> None:
    for table in (attempts, records) if keys else ():
        delete_rows(connection, table, keys)


def save_pods(connection: sa.Connection, changed: Mapping[str, PodRecord]) -> None:
    rows = [
        {
            "key": key,
            "install": pod.install,
            "component": pod.state.component if pod.state else None,
            "began_at": pod.created_at,
            "ended_at": pod.ended_at,
            "record": encode_pod(pod),
        }
        for key, pod in changed.items()
    ]
    upsert(connection, pods, rows)


def save_records(connection: sa.Connection, changes: Iterable[Change]) -> None:
    rows = [
        {
            "key": key,
            "open": summary.ended_at is None,
            "due_at": progress.due_at,
            "progress": _encode(progress),
            "record": encode_attempt(record),
        }
        for key, record, _, summary, progress, _ in changes
    ]
    upsert(connection, records, rows)


def index_attempts(
    connection: sa.Connection,
    summaries: Mapping[bytes, Summary],
    indexed: Mapping[bytes, Summary] = {},
) -> None:
    """*indexed* has the summaries that some were last indexed with, and spares needless writes."""
    whole, partial = [], []
    for key, summary in summaries.items():
        row, old = _index(key, summary), indexed.get(key)
        if not old or old.began_at != summary.began_at:
            whole.append(row)
        elif row != _index(key, old):
            partial.append(row)
    upsert(connection, attempts, whole, keep=_ID_COLUMNS)
    upsert(connection, attempts, partial, keep=(*_ID_COLUMNS, "began_at"))


def _index(key: bytes, summary: Summary) -> dict[str, Any]:
    attempt, context = summary.attempt, summary.context
    last = summary.intervals[-1] if summary.intervals else None
    shared = last.pod.uid if last and last.role == "shared" else ""
    return {
        "key": key,
        "install": summary.install,
        "dag_id": attempt.dag_id,
        "task_id": attempt.task_id,
        "run_id": attempt.run_id,
        "map_index": attempt.map_index,
        "try_number": attempt.try_number,
        "loop": attempt.loop,
        "state": summary.state,
        "cause": summary.cause.kind if summary.cause else None,
        "began_at": summary.began_at,
        "ended_at": summary.ended_at,
        "duration": summary.duration,
        "cpu_seconds": summary.used.cpu_seconds,
        "peak_memory_bytes": summary.used.peak_memory_bytes,
        "worker": make_pod_key(summary.install, shared) if shared else None,
        "execution": summary.execution,
        "owner": context.owner,
        "will_retry": summary.will_retry,
        "run_started_at": context.run_started_at,
        "pool": None if context.pool in ("", "default_pool") else context.pool,
    }
