"""Decides which failures have the same error, by an ordered list of rules."""

import re
from collections.abc import Callable
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from podlight.model.attempt import AttemptId
from podlight.model.cause import Cause, CauseKind
from podlight.model.error_masking import mask_message
from podlight.model.pod_roles import name_failure
from podlight.model.summary import Summary

_OF_THE_CLUSTER: tuple[CauseKind, ...] = (
    "evicted",
    "preempted",
    "node_lost",
    "pod_deleted",
    "heartbeat_lost",
    "worker_died",
    "unschedulable",
)
_WITH_A_MESSAGE: tuple[CauseKind, ...] = (
    "exception",
    "image_pull",
    "missing_volume",
    "missing_secret",
    "start_error",
)
_MISTAKES_IN_CODE = frozenset(
    {"AssertionError", "AttributeError", "IndexError", "NameError", "NotImplementedError"}
    | {"RecursionError", "StopIteration", "TypeError", "UnboundLocalError", "ZeroDivisionError"}
)
"""Python's messages for these read the same for any number of unrelated bugs."""
_VAGUE = re.compile(
    r"Bash command failed|Expecting value: line|(?:not enough|too many) values to unpack"
    r"|No objects to concatenate|division by zero$|Sensor has timed out"
)
_EMPTY_WORDS = frozenset(
    {"a", "an", "the", "error", "exception", "failed", "failure", "task", "job", "unknown"}
    | {"unexpected", "occurred", "something", "went", "wrong", "none", "false", "nan"}
)
_WORD = re.compile(r"[^\W\d]+")


class _Failure(NamedTuple):
    """What the rules know of one failed attempt."""

    install: str
    attempt: AttemptId
    cause: Cause
    pattern: str


class ErrorSignature(NamedTuple):
    """What the failures of one group have in common."""

    id: str
    cause: CauseKind
    title: str
    """The exception's type, or else the cause in words."""
    pattern: str


_Parts = tuple[str, ...] | None


def _by_cause(failure: _Failure) -> _Parts:
    """What the cluster did to a pod has nothing to do with the task in it."""
    return () if failure.cause.kind in _OF_THE_CLUSTER else None


def _by_message(failure: _Failure) -> _Parts:
    title, pattern = failure.cause.text, failure.pattern
    if title in _MISTAKES_IN_CODE or _VAGUE.match(pattern):
        return None
    return None if _EMPTY_WORDS.issuperset(_WORD.findall(pattern.lower())) else (title, pattern)


def _by_frames(failure: _Failure) -> _Parts:
    """Two installs may each have a file of one name."""
    cause = failure.cause
    return (
        (cause.text, failure.pattern, failure.install, *cause.frames[-1:]) if cause.frames else None
    )


def _by_task(failure: _Failure) -> _Parts:
    """Two tasks that ran out of memory or time, or exited with code 1, need not share a reason."""
    ids = failure.install, failure.attempt.dag_id, failure.attempt.task_id
    return failure.cause.text, failure.pattern, *ids


RULES: tuple[Callable[[_Failure], _Parts], ...] = (_by_cause, _by_message, _by_frames, _by_task)
"""The first that applies gives the parts which, with the cause, make the group's id."""


def sign_failure(install: str, attempt: AttemptId, cause: Cause) -> ErrorSignature:
    pattern = ""
    if cause.kind in _WITH_A_MESSAGE:
        own_ids = attempt.dag_id, attempt.task_id, attempt.run_id
        pattern = mask_message(cause.detail, own_ids, is_key=cause.text == "KeyError")
    failure = _Failure(install, attempt, cause, pattern)
    parts = next(found for rule in RULES if (found := rule(failure)) is not None)
    return ErrorSignature(_make_id(cause.kind, *parts), cause.kind, cause.text, pattern)


def sign_attempt(summary: Summary) -> ErrorSignature | None:
    """Return None unless the attempt has failed."""
    if summary.state != "failed" or summary.ended_at is None or summary.unconfirmed:
        return None
    cause = summary.cause or Cause("unknown", "Airflow gave no reason")
    if cause.role:  # Its text has counts, which differ between attempts.
        cause = replace(cause, text=name_failure(cause))
    return sign_failure(summary.install, summary.attempt, cause)


def sign_overflow(summary: Summary) -> ErrorSignature:
    """Return the group for the further errors of a task that has opened too many groups."""
    ids = summary.install, summary.attempt.dag_id, summary.attempt.task_id
    kind = summary.cause.kind if summary.cause else "unknown"
    return ErrorSignature(_make_id("overflow", *ids), kind, "other errors of this task", "")


def _make_id(*parts: str) -> str:
    return blake2b(msgspec.msgpack.encode(parts), digest_size=8).hexdigest()
