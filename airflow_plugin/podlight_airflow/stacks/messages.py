"""Words the record that a silent task's log gets."""

from podlight.model.facts.stacks import StackFrame, StackSampled
from podlight.model.units import format_seconds

_WAITS = {"lock": ", waiting on a lock", "sleep": ", sleeping"}
_UNSEEN = {
    "process": " The stack of a child process cannot be seen.",
    "pod": " The work runs in the operator's pod, whose stack cannot be seen.",
}


def describe_silence(stack: StackSampled, seconds: float) -> str:
    """A sentence on what the task is doing, and then the stack of each thread."""
    text = f"No output for {format_seconds(seconds)}. "
    if stack.waiting_on == "next_poke":
        return f"{text}The sensor is between pokes."
    text += "Busy" if stack.activity == "busy" else "Idle"
    if stack.threads:
        first = stack.threads[0]
        text += f" in `{first.frames[0].function}` ({_place(first.frames[0])})"
        if first.calling and not (stack.address or stack.child):
            text += f", calling `{first.calling}`"
    if stack.child:
        text += f", waiting on the child process `{stack.child}`"
    elif stack.address:
        text += f", waiting on {stack.address}"
    lines = [f"{text}{_WAITS.get(stack.waiting_on, '')}.{_UNSEEN.get(stack.external, '')}"]
    for thread in stack.threads:
        lines.append("Main thread:" if thread.main else "Another thread:")
        for number, frame in enumerate(thread.frames):
            if number and not frame.own and (number == 1 or thread.frames[number - 1].own):
                lines.append("  Library calls, innermost first:")
            indent = "    " if number and not frame.own else "  "
            lines.append(f"{indent}{frame.function} ({_place(frame)})")
    return "\n".join(lines)


def _place(frame: StackFrame) -> str:
    return f"{frame.file}:{frame.line}"
