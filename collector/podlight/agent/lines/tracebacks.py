"""Makes one event of a Python traceback in a text log."""

import re

from podlight.agent.lines.table import TRACEBACK, Lines

MAX_LINES = 2000
MAX_BYTES = 200_000
_MESSAGE_LINES = 8
"""How many further lines an exception's message may have, for a chain to be seen behind it."""

_FIRST = re.compile(
    rb"(?P<prefix>.*?)(?P<group>  \+ Exception Group )?Traceback \(most recent call last\):", re.S
)
_EXCEPTION = re.compile(rb"[\w.<>\x80-\xff]+(?::|$)")
_LINKS = (
    b"The above exception was the direct cause of the following exception:",
    b"During handling of the above exception, another exception occurred:",
)


def group_tracebacks(lines: Lines, final: bool) -> tuple[Lines, list[tuple[int, bytes]]]:
    """The lines with each traceback as one, and the last lines, if they may yet be continued."""
    used: list[int] = []
    end = 0
    for start in lines.find(TRACEBACK):
        if start < end or not (first := _FIRST.fullmatch(lines.text(start))):
            continue
        end, undecided = _find_end(lines, start, first["prefix"])
        if undecided and not final:
            return lines[:start].without(used), lines[start:].pairs()
        lines.rewrite(start, b"\n".join(map(lines.text, range(start, end))))
        used += range(start + 1, end)
    return lines.without(used), []


def _find_end(lines: Lines, start: int, prefix: bytes) -> tuple[int, bool]:
    """Where the traceback at *start* ends, and whether lines to come could change that."""
    end, size, in_frames, linked = start + 1, 0, True, False
    for at in range(start + 1, len(lines)):
        text = lines.text(at)
        size += len(text)
        if not text.startswith(prefix.rstrip()) or at - start >= MAX_LINES or size > MAX_BYTES:
            return end, False
        text = text[len(prefix) :]
        if in_frames and text.startswith(b" "):
            end = at + 1
        elif in_frames:
            in_frames = False
            if _EXCEPTION.match(text):
                end = at + 1
        elif text in _LINKS:
            linked = True
        elif linked and (first := _FIRST.fullmatch(text)) and not first["prefix"]:
            end, in_frames, linked = at + 1, True, False
        elif (linked and text) or at - end > _MESSAGE_LINES + 2:
            return end, False
    return end, True
