"""The form in which the ledger stores the records of attempts and pods.

Each is a MessagePack array, so add a field only at the end and with a default. The facts inside
keep the form in which they travel, which `model.facts` versions.
"""

import msgspec
from msgspec.structs import astuple

from podlight.model.archive import ArchivedTotals
from podlight.model.attempt import AttemptId
from podlight.model.code_samples import CodeSamples
from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.launch import Relayed
from podlight.model.facts.pod import Exit, NodeState, PodRef, PodState, PodWarning, StatusReason
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.task import Ended, MemoryGrew, Started
from podlight.model.facts.usage import Usage
from podlight.model.record import (
    Attachment,
    AttemptRecord,
    LaunchClaim,
    LogSegment,
    PodRecord,
    Process,
    TaskInstanceRow,
    Wait,
)

_FIRST_FORM_PODS = 100
_FIRST_FORM_SEGMENTS = 500
"""The first form had no archive, and dropped the oldest beyond these numbers."""

_StoredClaim = tuple[float, str, AttemptId, str]


class _StoredProcess(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    started_at: float
    pod_uid: str
    started: Started | None
    ended: Ended | None
    samples: CodeSamples | None = None


class _StoredAttempt(msgspec.Struct, array_like=True, gc=False):
    install: str
    attempt: AttemptId
    first_at: float
    last_at: float
    pods: dict[str, float]
    processes: list[_StoredProcess]
    segments: list[tuple[str, Shipped]]
    only_row: Scheduled | None
    only_row_at: float
    abandoned_at: float
    only_connection_peak: int | None
    # The first form ends here. Only it fills the fields that are named `only`.
    rows: list[tuple[float, Scheduled]] | None = None
    connection_peaks: dict[int, float] = {}
    execution: int = 0
    superseded_at: float | None = None
    archived: ArchivedTotals | None = None
    truncated: bool = False


class _StoredPod(msgspec.Struct, array_like=True, gc=False):
    install: str
    ref: PodRef
    first_at: float
    state: PodState | None
    attempts: tuple[tuple[float, AttemptId], ...]
    wait: tuple[int, str, StatusReason] | None
    interrupted_at: float | None
    over_at: float | None
    missing_at: float | None
    exits: tuple[Exit, ...]
    usage: Usage | None
    usage_at: float
    oom_kills_seen: dict[int, float]
    warning: PodWarning | None
    warning_at: float
    node: NodeState | None
    node_at: float
    node_labels: dict[str, str]
    # The first form ends here.
    launch_id: str = ""
    launcher: _StoredClaim | None = None
    attachments: tuple[tuple[float, float, AttemptId], ...] = ()
    relayed: tuple[tuple[AttemptId, Relayed], ...] = ()
    memory_growth: tuple[MemoryGrew, ...] = ()
    curves: tuple[UsageCurves, ...] = ()


_encode = msgspec.msgpack.Encoder().encode
_decode_attempt = msgspec.msgpack.Decoder(_StoredAttempt).decode
_decode_pod = msgspec.msgpack.Decoder(_StoredPod).decode
_decode_claim = msgspec.msgpack.Decoder(_StoredClaim).decode


def encode_attempt(record: AttemptRecord) -> bytes:
    stored = _StoredAttempt(
        record.install,
        record.attempt,
        record.first_at,
        record.last_at,
        record.pods,
        [_StoredProcess(*astuple(one)) for one in record.processes],
        [(one.pod_uid, one.shipped) for one in record.segments],
        None,
        0,
        record.abandoned_at,
        None,
        [(one.seen_at, one.scheduled) for one in record.rows],
        record.connection_peaks,
        record.execution,
        record.superseded_at,
        record.archived,
        record.truncated,
    )
    return _encode(stored)


def decode_attempt(data: bytes) -> AttemptRecord:
    stored = _decode_attempt(data)
    rows = _upgrade_first_form(stored) if stored.rows is None else stored.rows
    return AttemptRecord(
        stored.install,
        stored.attempt,
        stored.first_at,
        stored.last_at,
        stored.pods,
        tuple([Process(*astuple(one)) for one in stored.processes]),
        tuple([LogSegment(*one) for one in stored.segments]),
        tuple([TaskInstanceRow(*one) for one in rows]),
        stored.abandoned_at,
        stored.connection_peaks,
        stored.execution,
        stored.superseded_at,
        stored.archived,
        stored.truncated,
    )


def _upgrade_first_form(stored: _StoredAttempt) -> list[tuple[float, Scheduled]]:
    """Fill in the later fields of *stored*, and return its rows."""
    stored.truncated = (
        len(stored.pods) >= _FIRST_FORM_PODS or len(stored.segments) >= _FIRST_FORM_SEGMENTS
    )
    for first in stored.processes[:1]:
        if first.pod_uid:  # It kept the first process, and could drop that one's pod.
            stored.pods.setdefault(first.pod_uid, first.started_at)
    if stored.only_connection_peak is not None:
        stored.connection_peaks = {stored.only_connection_peak: stored.last_at}
    return [(stored.only_row_at, stored.only_row)] if stored.only_row else []


def encode_pod(pod: PodRecord) -> bytes:
    wait = pod.wait
    stored = _StoredPod(
        pod.install,
        pod.ref,
        pod.first_at,
        pod.state,
        pod.attempts,
        (wait.revision, wait.container, wait.reason) if wait else None,
        pod.interrupted_at,
        pod.over_at,
        pod.missing_at,
        pod.exits,
        pod.usage,
        pod.usage_at,
        pod.oom_kills_seen,
        pod.warning,
        pod.warning_at,
        pod.node,
        pod.node_at,
        pod.node_labels,
        pod.launch_id,
        pod.launcher,
        pod.attachments,
        pod.relayed,
        pod.memory_growth,
        pod.curves,
    )
    return _encode(stored)


def decode_pod(data: bytes) -> PodRecord:
    stored = _decode_pod(data)
    return PodRecord(
        stored.install,
        stored.ref,
        stored.first_at,
        stored.state,
        stored.attempts,
        Wait(*stored.wait) if stored.wait else None,
        stored.interrupted_at,
        stored.over_at,
        stored.missing_at,
        stored.exits,
        stored.usage,
        stored.usage_at,
        stored.oom_kills_seen,
        stored.warning,
        stored.warning_at,
        stored.node,
        stored.node_at,
        stored.node_labels,
        stored.launch_id,
        LaunchClaim(*stored.launcher) if stored.launcher else None,
        tuple([Attachment(*one) for one in stored.attachments]),
        stored.relayed,
        stored.memory_growth,
        stored.curves,
    )


def encode_claim(claim: LaunchClaim) -> bytes:
    return _encode((claim.at, claim.install, claim.attempt, claim.namespace))


def decode_claim(data: bytes) -> LaunchClaim:
    return LaunchClaim(*_decode_claim(data))
