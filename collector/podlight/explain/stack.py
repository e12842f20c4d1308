"""The words for where in its code an attempt hangs, or was when it was killed."""

from podlight.explain.sections import AttemptSection
from podlight.model.cause import OOM_KINDS, STOP_KINDS
from podlight.model.facts.stacks import StackSampled
from podlight.model.location import Location, locate
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_number, format_seconds

_FRESH_SECONDS = 5
"""A task may well have moved on from an older stack."""
_WAITS = {"lock": "waiting on a lock", "sleep": "sleeping", "next_poke": "between pokes"}
EXTERNAL_NOTES = {
    "process": "The stack of a child process cannot be seen.",
    "pod": "The work runs in the operator's pod, whose stack cannot be seen.",
}


def name_function(function: str, file: str, line: int) -> str:
    return f"`{function}` ({file}:{line})"


def describe_place(location: Location) -> str:
    """Return a clause such as "in `load` (etl.py:88), calling `pandas.read_parquet`"."""
    parts = []
    if location.function:
        thread = "" if location.main_thread else " in a thread"
        parts.append(f"in {name_function(location.function, location.file, location.line)}{thread}")
    wait = _describe_wait(location)
    if location.calling and not wait:
        parts.append(f"calling `{location.calling}`")
    return ", ".join([*parts, wait] if wait else parts)


def _describe_wait(location: Location) -> str:
    if location.external == "pod":
        return "waiting on its pod"
    if location.waiting_on == "child" or location.external:
        child = f"the child process `{location.child}`" if location.child else "a child process"
        return f"waiting on {child}"
    if location.waiting_on == "socket":
        return f"waiting on {location.address or 'a socket'}"
    return _WAITS.get(location.waiting_on, "")


def describe_silence(location: Location, now: float = 0) -> str:
    """Return the sentences on a running attempt that prints nothing."""
    if location.reason == "crash":
        place = ", ".join(filter(None, ("It crashed in native code", describe_place(location))))
        return f"{place}. Its process has not exited: stop the task."
    silent = max(now, location.sampled_at) - (location.silent_since or location.sampled_at)
    sentences = [f"No output for {_format_age(silent)}.", _describe_activity(location)]
    return " ".join(filter(None, (*sentences, EXTERNAL_NOTES.get(location.external))))


def _describe_activity(location: Location) -> str:
    place = describe_place(location)
    joint = " " if location.function else ", "
    text = joint.join(filter(None, (location.activity, place)))
    return text and f"{text[0].upper()}{text[1:]}."


def describe_interruption(summary: Summary) -> tuple[str, str]:
    """Return a clause to follow the cause of an attempt that has ended, and further sentences."""
    location, cause = summary.location, summary.cause
    if not (location and cause and summary.ended_at and (place := describe_place(location))):
        return "", ""
    age = max(summary.ended_at - location.sampled_at, 0)
    clause, sentences = f", {place}", []
    if cause.kind == "oom_child":
        clause = f", while the task was {place}"
    elif cause.kind in STOP_KINDS:
        clause, sentences = "", [f"It was last seen {place}."]
    elif age > _FRESH_SECONDS:
        clause = f", last seen {place}"
    if cause.kind in OOM_KINDS:
        sentences.append(_describe_growth(location))
        if location.child and f"`{location.child}`" not in place:
            sentences.append(f"Its largest child process was `{location.child}`.")
    elif location.reason == "crash":
        sentences.append("It had crashed in native code.")
    elif location.silent_since:
        silent = _format_age(location.sampled_at - location.silent_since)
        idle = " and was idle" if location.activity == "idle" else ""
        sentences.append(f"It had printed nothing for {silent}{idle}.")
    if location.function:
        sentences.append(f"The stack is from {_describe_moment(age)}.")
    sentences.append(EXTERNAL_NOTES.get(location.external, ""))
    return clause, " ".join(filter(None, sentences))


def _describe_growth(location: Location) -> str:
    start, end, seconds = location.grew_from_bytes, location.memory_bytes, location.grew_seconds
    if start is None or not (end and seconds and end > start):
        return ""
    unit = format_bytes(end).split()[1]
    lower = format_bytes(start).removesuffix(f" {unit}")
    if unit == "GiB" and start >= 2**30 / 10:
        lower = format_number(round(start / 2**30, 1))
    return f"Memory rose from {lower} to {format_bytes(end)} in {_format_age(seconds)}."


def _describe_moment(age: float) -> str:
    """Kubernetes gives a container's end only to the second."""
    return "its last second" if age < 1 else f"{_format_age(round(age))} before its end"


def _format_age(seconds: float) -> str:
    if seconds < 0.1:
        return "under 0.1 s"
    if seconds >= 300:
        return format_seconds(seconds // 60 * 60)
    return format_seconds(round(seconds, 1 if seconds < 10 else 0))


def compose_stack_section(stack: StackSampled, summary: Summary, now: float) -> AttemptSection:
    """List the frames of each thread, the task's own first."""
    if summary.ended_at is None:
        title = f"Stack, {_format_age(now - stack.sampled_at)} ago"
    else:
        title = f"Stack, from {_describe_moment(summary.ended_at - stack.sampled_at)}"
    sentences = []
    if not summary.location:  # Otherwise the outcome has said this.
        sentences = [_describe_activity(locate(stack)), EXTERNAL_NOTES.get(stack.external, "")]
    rows = []
    for thread in stack.threads:
        if len(stack.threads) > 1:
            rows.append(("Main thread:" if thread.main else "Another thread:", ""))
        for frame in thread.frames:
            calling = thread.calling if frame is thread.frames[0] else ""
            place = f"{frame.file}:{frame.line}{calling and f', calling {calling}'}"
            rows.append((frame.function, place if frame.own else f"{place} (library)"))
    return AttemptSection(
        name="stack", title=title, sentences=list(filter(None, sentences)), rows=rows, from_log=True
    )
