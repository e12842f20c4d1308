"""Adds up the pods that an attempt launched by role, and finds the role that explains its end."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from podlight.model import diagnosis
from podlight.model.cause import OOM_KINDS, WAIT_KINDS, Cause, CauseKind
from podlight.model.facts.pod import Resources
from podlight.model.outcome import REPLICA_ROLES, Outcome
from podlight.model.record import PodRecord
from podlight.model.resources import PodInterval
from podlight.model.units import format_bytes

_CLOCK_ERROR_SECONDS = 2
_NOUNS = {"": "pod", "job": "Job pod", "head": "head pod"}
_VERBS: dict[CauseKind, tuple[str, str]] = {
    "oom_killed": ("ran out of memory",) * 2,
    "evicted": ("was evicted", "were evicted"),
    "preempted": ("was preempted", "were preempted"),
    "node_lost": ("lost its node", "lost their nodes"),
    "deadline": ("passed its deadline", "passed their deadline"),
    "unschedulable": ("found no node",) * 2,
    "image_pull": ("could not pull its image", "could not pull their image"),
    "missing_volume": ("could not mount a volume",) * 2,
    "missing_secret": ("lacked a Secret or ConfigMap",) * 2,
    "start_error": ("could not start",) * 2,
    "killed": ("was killed by a signal", "were killed by a signal"),
    "exit_code": ("exited with an error",) * 2,
}
"""The failures that are counted, from the likeliest reason for a task's own to the least.

A deletion is none: that is how Spark and Ray scale down and clean up.
"""
_RANKS = {kind: rank for rank, kind in enumerate(_VERBS)}
_LAUNCHERS_OWN: tuple[CauseKind, ...] = ("exception", "exit_code", "unknown")
"""How a launcher fails when its pods do."""


class RoleFailure(msgspec.Struct, frozen=True, gc=False):
    """How many pods of a role failed in one way, with the time and cause of the first."""

    pods: int
    at: float
    cause: Cause


class RoleTotals(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What the pods of one role add up to, however many they are. The ledger stores it by name."""

    role: str
    """Empty for the pods of a KubernetesPodOperator."""
    pods: int = 1
    running: int = 0
    """Those that have neither ended nor been deleted."""
    pod_seconds: float = 0
    """For how long those that have ended held their nodes."""
    ended_at: float = 0
    """When the last of those ended."""
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    """The greatest of any one pod. The requests and limits are that pod's."""
    requests: Resources = Resources()
    limits: Resources = Resources()
    failures: tuple[RoleFailure, ...] = ()


def add_up_roles(
    pods: Sequence[PodRecord], intervals: Iterable[PodInterval], before: Iterable[RoleTotals]
) -> tuple[RoleTotals, ...]:
    """Add an attempt's launched *pods*, which have these *intervals*, to the totals *before*."""
    totals = {one.role: one for one in before}
    by_uid = {one.pod.uid: one for one in intervals} if pods else {}
    for pod in pods:
        new = _measure_pod(pod, by_uid[pod.ref.uid])
        totals[new.role] = _add_totals(totals[new.role], new) if new.role in totals else new
    return tuple(totals[role] for role in sorted(totals))


def _measure_pod(pod: PodRecord, interval: PodInterval) -> RoleTotals:
    role, until, peak = interval.launch_role, interval.until, interval.peak_memory_bytes
    failure = _find_failure(pod) if role else None
    if failure and failure.cause.kind == "oom_killed" and pod.usage:
        peak = max(peak or 0, pod.usage.peak_kernel_bytes or 0) or None
    finished_at = min(filter(None, (until, pod.finished_at, pod.interrupted_at)), default=None)
    return RoleTotals(
        role=role,
        running=int(finished_at is None),
        pod_seconds=until - interval.since if until and interval.since else 0,
        ended_at=finished_at or 0,
        cpu_seconds=interval.cpu_seconds,
        peak_memory_bytes=peak,
        requests=interval.requests,
        limits=interval.limits,
        failures=(failure,) if failure else (),
    )


def _find_failure(pod: PodRecord) -> RoleFailure | None:
    cause = diagnosis.find_pod_death(pod)
    if not cause or cause.kind in ("pod_deleted", "exit_code"):
        cause = diagnosis.find_oom_kill(pod, None) or cause or diagnosis.find_wait(pod)
    if cause and cause.kind in OOM_KINDS:
        cause = replace(cause, kind="oom_killed")
    if not cause or cause.kind not in _VERBS:
        return None
    ends = filter(None, (pod.interrupted_at, pod.finished_at, *pod.oom_kills_seen.values()))
    at = pod.created_at if cause.kind in WAIT_KINDS else min(ends, default=pod.created_at)
    return RoleFailure(1, at, cause)


def _add_totals(old: RoleTotals, new: RoleTotals) -> RoleTotals:
    failures: dict[CauseKind, RoleFailure] = {}
    for one in sorted((*old.failures, *new.failures), key=lambda one: one.at):
        first = failures.get(one.cause.kind)
        failures[one.cause.kind] = replace(first, pods=first.pods + one.pods) if first else one
    measured = [one.cpu_seconds for one in (old, new) if one.cpu_seconds is not None]
    return replace(
        max(old, new, key=lambda one: one.peak_memory_bytes or 0),
        pods=old.pods + new.pods,
        running=old.running + new.running,
        pod_seconds=old.pod_seconds + new.pod_seconds,
        ended_at=max(old.ended_at, new.ended_at),
        cpu_seconds=sum(measured) if measured else None,
        failures=tuple(failures[kind] for kind in _VERBS if kind in failures),
    )


def name_role(role: str) -> str:
    """Return the noun for one pod of a role."""
    return _NOUNS.get(role, role)


def name_failure(cause: Cause) -> str:
    """Return a role's failure without its counts, such as `executors ran out of memory`."""
    return f"{name_role(cause.role)}s {_VERBS[cause.kind][1]}"


def describe_failure(totals: RoleTotals, failure: RoleFailure) -> str:
    """Return a clause, such as `3 of 20 executors ran out of memory (limit 8 GiB)`."""
    noun, cause = name_role(totals.role), failure.cause
    subject = f"its {noun}" if totals.pods == 1 else f"{failure.pods:,} of {totals.pods:,} {noun}s"
    verb = _VERBS[cause.kind][failure.pods > 1]
    if cause.kind == "exit_code" and failure.pods == 1:
        verb = f"exited with code {cause.exit_code}"
    if cause.kind == "oom_killed" and totals.limits.memory_bytes:
        verb += f" (limit {format_bytes(totals.limits.memory_bytes)})"
    return f"{subject} {verb}"


def explain_by_role(outcome: Outcome, roles: Sequence[RoleTotals], launched: set[str]) -> Outcome:
    """Return *outcome* with the cause that its roles give. *launched* are their pods' UIDs."""
    old, failed = outcome.cause, outcome.state == "failed"
    if outcome.ended_at is None or not (failed or outcome.state == "success"):
        return outcome
    if old and old.pod_uid not in launched and (old.pod_uid or old.kind not in _LAUNCHERS_OWN):
        return outcome  # The launcher itself was killed, or timed out.
    found = [
        (totals, failure)
        for totals in roles
        for failure in totals.failures
        if failure.at <= outcome.ended_at + _CLOCK_ERROR_SECONDS
        and (failure.cause.kind == "oom_killed" or (failed and _is_fatal(totals, failure)))
    ]
    if not found:
        return outcome
    totals, failure = min(
        found, key=lambda one: (_RANKS[one[1].cause.kind], one[0].role in REPLICA_ROLES)
    )
    if old and old.kind == "pod_deleted" and failure.cause.kind != "oom_killed":
        return outcome
    # The pod that the operator followed may have its last lines.
    cause = old if old and old.pod_uid and old.kind == failure.cause.kind else failure.cause
    return outcome._replace(
        cause=replace(
            cause,
            kind=cause.kind if failed else "oom_child",
            text=describe_failure(totals, failure),
            evidence=tuple(dict.fromkeys(cause.evidence + (old.evidence if old else ()))),
            role=totals.role,
        )
    )


def _is_fatal(totals: RoleTotals, failure: RoleFailure) -> bool:
    """A job outlives the loss of some replicas, and they all exit when their driver does."""
    if totals.role not in REPLICA_ROLES:
        return True
    return failure.pods == totals.pods and failure.cause.kind not in ("exit_code", "killed")
