"""Loads and saves the records of attempts and pods."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from podlight.ledger import schema
from podlight.ledger.database import upsert
from podlight.model.attempt import AttemptId
from podlight.model.evaluation import Progress
from podlight.model.outcome import find_creation
from podlight.model.record import AttemptRecord, PodRecord
from podlight.model.summary import Summary, summarize

_CHUNK = 500
_encode = msgspec.msgpack.Encoder().encode
_decode_attempt = msgspec.msgpack.Decoder(AttemptRecord).decode
_decode_progress = msgspec.msgpack.Decoder(Progress).decode
_decode_pod = msgspec.msgpack.Decoder(PodRecord).decode


class Stored(NamedTuple):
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
    """True exactly once for each attempt: it is over, and its witnesses have had their say."""


def make_key(install: str, attempt: AttemptId, execution: int = 0) -> bytes:
    name = (install, attempt, execution) if execution else (install, attempt)
    return blake2b(_encode(name), digest_size=16).digest()


def make_pod_key(install: str, uid: str) -> str:
    return f"{install}/{uid}"


def list_pod_keys(record: AttemptRecord) -> dict[str, str]:
    """By UID."""
    return {uid: make_pod_key(record.install, uid) for uid in record.pods}


@cache
def _select_by_key(table: sa.Table, *columns: str) -> sa.Select[Any]:
    keys: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)
    return sa.select(table.c.key, *(table.c[name] for name in columns)).where(table.c.key.in_(keys))


def _fetch(
    connection: sa.Connection, select: sa.Select[Any], keys: Collection[Any]
) -> Iterator[Any]:
    ordered = sorted(keys)
    for start in range(0, len(ordered), _CHUNK):
        yield from connection.execute(select, {"keys": ordered[start : start + _CHUNK]}).all()


def load_attempts(connection: sa.Connection, keys: Collection[bytes]) -> dict[bytes, Stored]:
    rows = _fetch(connection, _select_by_key(schema.records, "record", "progress"), keys)
    return {
        key: Stored(_decode_attempt(record), _decode_progress(progress))
        for key, record, progress in rows
    }


def load_pods(connection: sa.Connection, keys: Collection[str]) -> dict[str, PodRecord]:
    rows = _fetch(connection, _select_by_key(schema.pods, "record"), keys)
    return {key: _decode_pod(record) for key, record in rows}


def pick_pods(record: AttemptRecord, pods: Mapping[str, PodRecord]) -> dict[str, PodRecord]:
    """The attempt's pods by UID, from *pods* by key."""
    return {uid: pods[key] for uid, key in list_pod_keys(record).items() if key in pods}


def load_summaries(connection: sa.Connection, keys: Sequence[bytes]) -> dict[bytes, Summary]:
    """In the order of *keys*."""
    summaries = {}
    for start in range(0, len(keys), _CHUNK):
        stored = load_attempts(connection, keys[start : start + _CHUNK])
        wanted = {key for one in stored.values() for key in list_pod_keys(one.record).values()}
        pods = load_pods(connection, wanted)
        for key, (record, _) in stored.items():
            summaries[key] = summarize(record, pick_pods(record, pods))
    return {key: summaries[key] for key in keys if key in summaries}


def save_pods(connection: sa.Connection, pods: Mapping[str, PodRecord]) -> None:
    rows = [
        {
            "key": key,
            "install": pod.install,
            "component": pod.state.component if pod.state else None,
            "began_at": find_creation(pod),
            "ended_at": pod.ended_at,
            "record": _encode(pod),
        }
        for key, pod in pods.items()
    ]
    upsert(connection, schema.pods, rows)


def save_records(connection: sa.Connection, changes: Iterable[Change]) -> None:
    rows = [
        {
            "key": key,
            "open": summary.ended_at is None,
            "due_at": progress.due_at,
            "progress": _encode(progress),
            "record": _encode(record),
        }
        for key, record, _, summary, progress, _ in changes
    ]
    upsert(connection, schema.records, rows)


def index_attempts(connection: sa.Connection, summaries: Mapping[bytes, Summary]) -> None:
    upsert(connection, schema.attempts, [_index(key, one) for key, one in summaries.items()])


def _index(key: bytes, summary: Summary) -> dict[str, Any]:
    attempt = summary.attempt
    last = summary.stays[-1] if summary.stays else None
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
    }
