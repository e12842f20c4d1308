"""Reads ids as users type them, and formats text so that it is safe for a terminal."""

import json
import re
import sys
from collections.abc import Collection, Sequence

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def split_task(task: str | None, map_index: int | None) -> tuple[str | None, int | None]:
    """Take `load[3]`, as tables show it, for a task and its index. No task's id has brackets."""
    if task and map_index is None and (shown := re.fullmatch(r"(.+)\[([0-9]{1,10})\]", task)):
        return shown[1], int(shown[2])
    return task, map_index


def escape_control_chars(text: str) -> str:
    """Spell out control characters, so that a terminal obeys none. Tab and newline stay."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def make_printable(text: str) -> str:
    """As `escape_control_chars`, but colours are dropped: logs are full of them."""
    return escape_control_chars(_COLOUR.sub("", text))


def format_cell(text: str) -> str:
    """As `escape_control_chars`, and on one line."""
    return escape_control_chars(" ".join(text.split()))


def format_table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Align the columns, those numbered in *right* to the right.

    No cell is cut or wrapped, so that ids can be copied and lines searched.
    """
    cells = [list(map(format_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if at in right else '<'}{width}" for at, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in cells]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_note(text: str) -> None:
    """Remark on a command's output on stderr, without becoming part of it."""
    print(f"podlight: {escape_control_chars(text)}", file=sys.stderr)
