"""Decides which of an attempt's stacks says where it was killed, or where it hangs."""

import msgspec

from podlight.model.cause import STOP_KINDS, Cause
from podlight.model.facts.stacks import StackFrame, StackSampled
from podlight.model.record import AttemptRecord

_INTERRUPTIONS = (
    *("timeout", "oom_killed", "killed", "exit_code", "evicted", "preempted", "node_lost"),
    *("deadline", "pod_deleted", "heartbeat_lost", "worker_died", *STOP_KINDS),
)
"""The causes that leave no traceback of the task's own."""
_NO_FRAME = StackFrame("", "", 0)


class Location(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The top of a stack, and what the task was doing. The fields are those of `StackSampled`."""

    function: str
    """Empty if the task was in no code of its own, and waited for a child process or a pod."""
    file: str
    line: int
    calling: str
    main_thread: bool
    sampled_at: float
    reason: str
    activity: str
    waiting_on: str
    address: str
    child: str
    external: str
    silent_since: float | None
    idle_since: float | None
    memory_bytes: int | None
    grew_from_bytes: int | None
    grew_seconds: float | None


_COPIED = [name for name in Location.__struct_fields__ if name in StackSampled.__struct_fields__]


def choose_stack(record: AttemptRecord, cause: Cause | None, is_open: bool) -> StackSampled | None:
    """Return the last known stack of an attempt that runs, or that was interrupted."""
    process = record.processes[-1] if record.processes else None
    if not (process and process.samples and (stack := process.samples.stack)):
        return None
    if is_open:
        return None if process.ended else stack
    if not cause or cause.pod_uid not in ("", process.pod_uid):
        return None  # An operator's pod failed, and its launcher's stack says nothing of why.
    if cause.kind == "oom_child":
        near_limit = process.samples.memory_stack
        if near_limit and near_limit.sampled_at != stack.sampled_at:
            return near_limit
        return stack if near_limit or stack.child else None
    paused = process.ended and process.ended.state in ("deferred", "up_for_reschedule")
    return stack if cause.kind in _INTERRUPTIONS and not paused else None


def find_location(record: AttemptRecord, cause: Cause | None, is_open: bool) -> Location | None:
    """Return where an attempt was interrupted or, if it is silent or has crashed, where it is."""
    stack = choose_stack(record, cause, is_open)
    if not stack or (is_open and not stack.silent_since and stack.reason != "crash"):
        return None
    return locate(stack)


def locate(stack: StackSampled) -> Location:
    thread = stack.threads[0] if stack.threads else None
    top = thread.frames[0] if thread and thread.frames else _NO_FRAME
    if stack.external and not top.own:
        top = _NO_FRAME
    return Location(
        function=top.function,
        file=top.file,
        line=top.line,
        calling=thread.calling if thread and top.function else "",
        main_thread=not thread or thread.main,
        **{name: getattr(stack, name) for name in _COPIED},
    )
