"""Stacks, profiles and curves, as the plugin and an agent give them."""

from podlight.model.facts.curves import CurveBuilder
from podlight.model.facts.stacks import (
    FunctionTime,
    Profiled,
    StackFrame,
    StackSampled,
    ThreadStack,
)

MIB = 1 << 20


def add_stack(pod, at, reason="periodic", function="load_all", calling="", own=True, **fields):
    """Times, also in *fields*, are seconds after the pod's start. Its process started at 7."""
    frames = StackFrame(function, "etl.py", 88, own), StackFrame("load", "etl.py", 12, own)
    fields = {"threads": (ThreadStack(frames, calling, main=True),), **fields}
    fields |= {name: pod.start + fields[name] for name in fields if name.endswith("_since")}
    times = {"started_at": pod.start + 7, "sampled_at": pod.start + at}
    return pod.say(at, StackSampled(**times, reason=reason, **fields))


def add_silence(pod, at, **fields):
    """It has waited on a socket since its tenth second."""
    idle = {"activity": "idle", "waiting_on": "socket", "address": "10.2.3.4:5432"}
    return add_stack(pod, at, "silent", silent_since=10, idle_since=10, **idle | fields)


def add_profile(pod, at, external="", **seconds):
    """Each function waits for so many seconds, but `parse` computes and grows."""
    functions = [
        FunctionTime(name, "etl.py", 20, took, took, 300 * MIB, "json.loads", ("load",))
        if name == "parse"
        else FunctionTime(name, "etl.py", 40, took, 0, callers=("load",))
        for name, took in seconds.items()
    ]
    body = Profiled(
        started_at=pod.start + 7,
        sampled_at=pod.start + at,
        seconds=sum(seconds.values()),
        cpu_seconds=seconds.get("parse", 0),
        functions=tuple(sorted(functions, key=lambda one: -one.seconds)),
        external=external,
    )
    return pod.say(at, body)


def make_curves(started_at, mib, cores=0.5, connections=None):
    """One sample of each size, two seconds apart."""
    builder = CurveBuilder(started_at)
    for number, size in enumerate(mib):
        builder.add(2 * number, size * MIB, cores, connections)
    return builder.build()
