"""Words the records that a silent or crashed task's log gets."""

from podlight.model.facts.stacks import StackFrame, StackSampled
from podlight.model.units import format_seconds

_WAITS = {"lock": ", waiting on a lock", "sleep": ", sleeping"}
_UNSEEN = {
    "process": " The stack of a child process cannot be seen.",
    "pod": " The work runs in the operator's pod, whose stack cannot be seen.",
}


def describe_crash(stack: StackSampled) -> str:
    """For a process that has crashed and is still there."""
    text = f"Crashed in native code{',' * bool(stack.threads)}{_name_place(stack)}."
    advice = "The process has not exited: Airflow's SIGSEGV handler can keep it busy until stopped."
    return "\n".join([f"{text} {advice}", *_list_threads(stack)])


def describe_silence(stack: StackSampled, seconds: float) -> str:
    """A sentence on what the task is doing, and then the stack of each thread."""
    text = f"No output for {format_seconds(seconds)}. "
    if stack.waiting_on == "next_poke":
        return f"{text}The sensor is between pokes."
    text += "Busy" if stack.activity == "busy" else "Idle"
    text += _name_place(stack)
    if stack.child:
        text += f", waiting on the child process `{stack.child}`"
    elif stack.address:
        text += f", waiting on {stack.address}"
    text += f"{_WAITS.get(stack.waiting_on, '')}.{_UNSEEN.get(stack.external, '')}"
    return "\n".join([text, *_list_threads(stack)])


def _name_place(stack: StackSampled) -> str:
    if not stack.threads:
        return ""
    first = stack.threads[0]
    text = f" in `{first.frames[0].function}` ({_place(first.frames[0])})"
    is_told = first.calling and not (stack.address or stack.child)
    return f"{text}, calling `{first.calling}`" if is_told else text


def _list_threads(stack: StackSampled) -> list[str]:
    lines = []
    for thread in stack.threads:
        lines.append("Main thread:" if thread.main else "Another thread:")
        for number, frame in enumerate(thread.frames):
            if number and not frame.own and (number == 1 or thread.frames[number - 1].own):
                lines.append("  Library calls, innermost first:")
            indent = "    " if number and not frame.own else "  "
            lines.append(f"{indent}{frame.function} ({_place(frame)})")
    return lines


def _place(frame: StackFrame) -> str:
    return f"{frame.file}:{frame.line}"
