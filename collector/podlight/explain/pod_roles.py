"""The sentences on the pods that an attempt launched: each role, and pods that outlive the task."""

from podlight.explain.advice import format_memory, raise_limit
from podlight.model.evaluation import ClosingLine
from podlight.model.pod_roles import RoleTotals, describe_failure, name_role
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_count, format_seconds

_SHUTDOWN_SECONDS = 60
"""A pod that ends within this time of its task was only shutting down."""
_SPARK_ROLES = ("driver", "executor")


def count_role(totals: RoleTotals) -> str:
    """Return such words as `20 executors`."""
    return format_count(totals.pods, name_role(totals.role))


def list_roles(summary: Summary) -> list[tuple[str, str]]:
    """Return a row for each role: its count, then its usage beside its size, and its failures."""
    return [(count_role(one), _describe_role(one)) for one in summary.roles if one.role]


def _describe_role(totals: RoleTotals) -> str:
    parts = []
    if totals.cpu_seconds is not None:
        cores = totals.requests.cores
        request = f" (request {format_count(cores, 'core')})" if cores else ""
        parts.append(f"CPU {format_seconds(totals.cpu_seconds)}{request}")
    if peak := totals.peak_memory_bytes:
        limit = totals.limits.memory_bytes
        of_limit = f" (limit {format_bytes(limit)})" if limit else ""
        parts.append(f"memory peak {format_bytes(min(peak, limit or peak))}{of_limit}")
    parts += [describe_failure(totals, failure) for failure in totals.failures]
    return ", ".join(parts) or "not measured"


def describe_outliving(summary: Summary) -> str:
    """Return a sentence for each role whose pods ran on after the task. Empty if none did."""
    if summary.ended_at is None:
        return ""
    sentences = []
    for totals in summary.roles:
        noun, late = name_role(totals.role), totals.ended_at - summary.ended_at
        if totals.running:
            verb, end = ("is", "it ends") if totals.running == 1 else ("are", "they end")
            sentences.append(
                f"{format_count(totals.running, noun)} {verb} still running after the task ended, "
                f"and {verb} charged to it when {end}."
            )
        elif late > _SHUTDOWN_SECONDS:
            sentences.append(
                f"Its {noun if totals.pods == 1 else f'last {noun}'} ended "
                f"{format_seconds(late)} after the task, which is charged for that time."
            )
    return " ".join(sentences)


def advise_role_memory(summary: Summary, role: str) -> str:
    """Return what to do about an OOM kill in a pod of that role."""
    limit = next(one.limits.memory_bytes for one in summary.roles if one.role == role)
    if not limit:
        return f"The {name_role(role)} has no memory limit, so its node ran out: raise its request."
    how = f", with spark.{role}.memoryOverhead" if role in _SPARK_ROLES else ""
    size = format_memory(raise_limit(limit >> 20))
    return f"Raise the {name_role(role)} memory limit to {size} or more{how}."


def compose_role_lines(summary: Summary) -> list[ClosingLine]:
    """Return the closing lines on the launched pods of an attempt that has ended."""
    lines = []
    if rows := list_roles(summary):
        text = " ".join(f"{count}: {figures}." for count, figures in rows)
        # While pods run on, their figures change with every sample.
        key = "running" if any(one.running for one in summary.roles) else ""
        lines.append(ClosingLine("roles", "info", f"Launched {text}", key))
    if text := describe_outliving(summary):
        key = "running" if any(one.running for one in summary.roles) else "ended"
        lines.append(ClosingLine("outliving", "warning", text, key))
    return lines
