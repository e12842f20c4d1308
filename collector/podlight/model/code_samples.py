"""Holds the stacks, the profile and the curves of one process, and merges them in any order."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from podlight.model.facts.curves import UsageCurves, limit_points
from podlight.model.facts.stacks import MAX_PROFILE_BYTES, Profiled, StackSampled, limit_size

T = TypeVar("T")

SampleBody = StackSampled | Profiled | UsageCurves
_MEMORY_FRAMES = 2
_FINAL_REASONS = ("timeout", "crash", "killed")
_encode = msgspec.msgpack.Encoder().encode


class CodeSamples(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The fullest of each. It is stored by position: add a field only at the end."""

    stack: StackSampled | None = None
    memory_stack: StackSampled | None = None
    """The top of the last stack near the memory limit. A task goes on when its child is killed."""
    profile: Profiled | None = None
    curves: UsageCurves | None = None


def make_samples(body: SampleBody) -> CodeSamples:
    """Return one fact as samples, within its limit of size: a task can print anything."""
    if isinstance(body, UsageCurves):
        return CodeSamples(curves=limit_points(body))
    if isinstance(body, Profiled):
        fits = len(_encode(body)) <= MAX_PROFILE_BYTES  # As the plugin's all do.
        return CodeSamples(profile=body if fits else limit_size(body))
    stack = limit_size(body)
    if stack.reason != "memory":
        return CodeSamples(stack)
    top = tuple(replace(one, frames=one.frames[:_MEMORY_FRAMES]) for one in stack.threads[:1])
    return CodeSamples(stack, replace(stack, threads=top))


def combine_samples(old: CodeSamples | None, new: CodeSamples | None) -> CodeSamples | None:
    if old is None or new is None:
        return old or new
    return CodeSamples(
        _pick(old.stack, new.stack, _rank_stack),
        _pick(old.memory_stack, new.memory_stack, _rank_stack),
        _pick(old.profile, new.profile, lambda one: one.sampled_at),
        combine_curves(old.curves, new.curves)
        if old.curves and new.curves
        else old.curves or new.curves,
    )


def combine_curves(old: UsageCurves, new: UsageCurves) -> UsageCurves:
    """Return the fuller of two that have the same start."""
    return _pick(old, new, lambda one: one.seconds) or new


def _rank_stack(stack: StackSampled) -> tuple[bool, float]:
    """A process that cleans up after its time-out may be sampled again, somewhere else."""
    return stack.reason in _FINAL_REASONS and bool(stack.threads), stack.sampled_at


def _pick(old: T | None, new: T | None, rank: Callable[[T], Any]) -> T | None:
    if old is None or new is None or old is new:
        return old or new
    if rank(old) == rank(new):
        return max(old, new, key=_encode)
    return max(old, new, key=rank)


def redact_names(body: T, redact: Callable[[str], str]) -> T:
    """Return a stack or a profile with *redact* applied to each name and address."""

    def visit(value: Any, field: str = "") -> Any:
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            return replace(value, **{name: visit(one, name) for name, one in fields.items()})
        if isinstance(value, tuple):
            return tuple([visit(one, field) for one in value])
        named = field in ("function", "file", "calling", "callers", "address", "child")
        return redact(value) if named and value else value

    redacted: T = visit(body)
    return redacted
