"""Text on its way from and to a terminal."""

import re
import sys

from podlight.model.errors import PodlightError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def parse_age(option: str, text: str) -> int:
    """In seconds."""
    if not (age := re.fullmatch(r"(\d{1,9})([smhd])", text)):
        raise PodlightError(f"{option} must look like 90m, 12h or 30d, not {text!r}")
    return int(age[1]) * _UNITS[age[2]]


def split_task(task: str | None, map_index: int | None) -> tuple[str | None, int | None]:
    """Take `load[3]`, as tables show it, for a task and its index. No task's id has brackets."""
    if task and map_index is None and (shown := re.fullmatch(r"(.+)\[([0-9]{1,10})\]", task)):
        return shown[1], int(shown[2])
    return task, map_index


def escape_control_chars(text: str) -> str:
    """With control characters spelled out, so that a terminal obeys none. Tab and newline stay."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def make_printable(text: str) -> str:
    """As `escape_control_chars`, but colours are dropped: logs are full of them."""
    return escape_control_chars(_COLOUR.sub("", text))


def say(text: str) -> None:
    """Remark on a command's output, without becoming part of it."""
    print(f"podlight: {escape_control_chars(text)}", file=sys.stderr)
