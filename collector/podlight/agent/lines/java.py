"""Joins the lines of each Java stack trace into one. Only the logs of Spark's pods come here."""

import re

import numpy as np

from podlight.agent.lines.table import Lines

_MESSAGE_LINES = 8
"""How many lines an exception's message may have before its first frame."""
_MAX_LINES = 2000
_MAX_BYTES = 200_000
_FRAME = re.compile(rb"\t+(?:at |\.\.\. \d+ |Suppressed: |Caused by: )")
_HEADER = re.compile(
    rb'(?:Exception in thread "|Caused by: |[\w$.]{1,200}(?:Exception|Error|Throwable)(?::|$))'
)


def group_stack_traces(lines: Lines, final: bool) -> tuple[Lines, list[tuple[int, bytes]]]:
    """Return the lines with each trace as one, and the last ones if a later frame may need them."""
    traces = _find_traces(lines)
    ready = len(lines)
    if not final:
        # An exception's first line is only known by the frames that follow it.
        ready = max(len(lines) - _MESSAGE_LINES, 0)
        while traces and traces[-1][1] >= ready:
            ready = min(ready, traces.pop()[0])
    rest = lines[ready:].pairs()
    used: list[int] = []
    for start, end in traces:
        lines.rewrite(start, b"\n".join(map(lines.text, range(start, end))))
        used += range(start + 1, end)
    return lines[:ready].without(used), rest


def _find_traces(lines: Lines) -> list[tuple[int, int]]:
    """Return where each trace starts and ends, with its causes."""
    indented = np.frombuffer(lines.data, np.uint8).take(lines.starts, mode="clip") == 9
    traces: list[tuple[int, int]] = []
    size = 0
    for at in indented.nonzero()[0].tolist():
        if not _FRAME.match(text := lines.text(at)):
            continue
        first, end = traces[-1] if traces else (0, 0)
        start = _find_header(lines, at, end)
        continues = start == end and (start == at or lines.text(start).startswith(b"Caused by: "))
        added = len(text) + (int(lines.sizes[start:at].sum()) if start < at else 0)
        if traces and continues and at - first < _MAX_LINES and size + added <= _MAX_BYTES:
            traces[-1], size = (first, at + 1), size + added
        else:
            traces.append((start, at + 1))
            size = added
    return traces


def _find_header(lines: Lines, frame: int, floor: int) -> int:
    """Return the line, from *floor* on, with which the exception before a frame begins."""
    for at in range(frame - 1, max(frame - _MESSAGE_LINES, floor) - 1, -1):
        if _HEADER.match(lines.text(at)):
            return at
    return max(frame - 1, floor)
