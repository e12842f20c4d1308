"""What the plugin says of where a task's code is, and of where its time went.

These hold names of files, functions and processes, and never a value or a command line.
"""

from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

MAX_STACK_BYTES = 1100
MAX_PROFILE_BYTES = 1400
"""As JSON. `limit_size` holds a fact to these, so that an attempt's record stays small."""
_MAX_NAME = 80
_MAX_ITEMS = 24


class StackFrame(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One call in a stack."""

    function: str
    """`load_all` or `Loader.run`. A library's has its package in front: `pandas.read_parquet`."""
    file: str
    """The base name of a file of the task's own, or a library's path within its package."""
    line: int
    own: bool = False
    """It is the task's own code, and not Python's, Airflow's or an installed library's."""


class ThreadStack(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where one thread is."""

    frames: tuple[StackFrame, ...]
    """The task's own frames come first, then the libraries'. Each group is innermost first.

    So the first is the place to name. A task with no code of its own has its operator's there.
    """
    calling: str = ""
    """The library function that the first frame called."""
    main: bool = False


class StackSampled(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="stack", gc=False
):
    """Where a task's process was at one moment. The latest `sampled_at` is the last known."""

    started_at: float
    """That of the process's `Started`."""
    sampled_at: float
    reason: Literal["periodic", "silent", "memory", "timeout", "crash", "killed"]
    """`memory`: the cgroup nears its limit. The last three are sent once, as the process ends."""
    threads: tuple[ThreadStack, ...] = ()
    """The one to name comes first: the busiest in the task's code, or else the main thread."""
    activity: Literal["", "busy", "idle"] = ""
    """Whether the process and its children were using CPU. Empty if that is not known."""
    waiting_on: Literal["", "socket", "lock", "sleep", "child", "next_poke"] = ""
    """`next_poke` is a sensor between pokes, which is not stalled."""
    address: str = ""
    """The `host:port` of the socket."""
    child: str = ""
    """The name of the child process that it waits for or, for `memory`, that is the largest."""
    external: Literal["", "process", "pod"] = ""
    """The work runs in a child process or an operator's pod, where no stack can be seen."""
    silent_since: float | None = None
    """When the task last printed, if that is over `plugin.silent_seconds` ago."""
    idle_since: float | None = None
    """While it is silent and idle, since when it has used next to no CPU."""
    memory_bytes: int | None = None
    """Resident in the process and its children."""
    memory_limit_bytes: int | None = None
    grew_from_bytes: int | None = None
    grew_seconds: float | None = None
    """Memory rose from `grew_from_bytes` to `memory_bytes` in this long."""


class FunctionTime(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The time in which a function was the innermost of the task's own, with the libraries'."""

    function: str
    file: str
    line: int
    """The line that took the most of it."""
    seconds: float
    cpu_seconds: float
    """The part of `seconds` on CPU. The rest is waiting."""
    grown_bytes: int = 0
    """How far the process's peak memory rose meanwhile."""
    calling: str = ""
    """The library function that took most of it, if one did."""
    callers: tuple[str, ...] = ()
    """The task's own functions that most often led to it, outermost first."""


class Profiled(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="profile", gc=False
):
    """Where one process's wall time has gone so far. The latest `sampled_at` is the fullest."""

    started_at: float
    sampled_at: float
    seconds: float
    """All that was sampled. What `functions` leave of it went to functions too small to list."""
    cpu_seconds: float
    functions: tuple[FunctionTime, ...] = ()
    """Each appears once, and the longest comes first."""
    external: Literal["", "process", "pod"] = ""
    """Most of the time went to waiting for a child process or an operator's pod."""


Sampled = TypeVar("Sampled", StackSampled, Profiled)


def limit_size(fact: Sampled) -> Sampled:
    """Return *fact* within its limit of bytes, less its least useful frames or functions."""
    if isinstance(fact, Profiled):
        functions = [_shorten_function(one) for one in fact.functions[:_MAX_ITEMS]]
        largest = max(functions, key=lambda one: one.grown_bytes, default=None)
        while _measure(fact := replace(fact, functions=tuple(functions))) > MAX_PROFILE_BYTES:
            # The function in which memory grew most stays, however brief it was.
            keeps_last = len(functions) > 1 and functions[-1] is largest and largest.grown_bytes
            del functions[-2 if keeps_last else -1]
        return fact
    fact = replace(fact, address=_shorten(fact.address), child=_shorten(fact.child))
    threads = [_shorten_thread(one) for one in fact.threads[:4]]
    while _measure(fact := replace(fact, threads=tuple(threads))) > MAX_STACK_BYTES and threads:
        longest = max(reversed(threads), key=lambda one: len(one.frames))
        if len(longest.frames) > 1:
            threads[threads.index(longest)] = replace(longest, frames=longest.frames[:-1])
        else:
            threads.pop()
    return fact


def _measure(fact: msgspec.Struct) -> int:
    return len(msgspec.json.encode(fact))


def _shorten(name: str) -> str:
    return name[:_MAX_NAME]


def _shorten_function(one: FunctionTime) -> FunctionTime:
    names = {name: _shorten(getattr(one, name)) for name in ("function", "file", "calling")}
    return replace(one, **names, callers=tuple(map(_shorten, one.callers[-3:])))


def _shorten_thread(thread: ThreadStack) -> ThreadStack:
    frames = tuple(
        replace(one, function=_shorten(one.function), file=_shorten(one.file))
        for one in thread.frames[:_MAX_ITEMS]
    )
    return replace(thread, frames=frames, calling=_shorten(thread.calling))
