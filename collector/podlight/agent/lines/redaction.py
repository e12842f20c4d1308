"""Replaces what patterns match with `***`. RE2 does it, whose search takes linear time."""

import re
from collections.abc import Sequence
from typing import Any

from podlight.agent.lines.table import Lines
from podlight.model.errors import PodlightError
from podlight.stores.copying import lay_out

JSON_WEB_TOKEN = r"eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+"
"""Airflow 3.0 and 3.1 print a task's token for their API, unless the plugin prevents it."""
_ESCAPE = re.compile(r"\\.", re.S)


class Redactor:
    """One search for all the patterns passes over a chunk. Only matching lines are rewritten."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._each = [_compile(pattern) for pattern in patterns]
        self._any = _compile("|".join(f"(?:{one})" for one in patterns)) if patterns else None

    def redact_text(self, text: str) -> str:
        return self._replace(text.encode()).decode()

    def redact_lines(self, lines: Lines) -> None:
        if not self._any:
            return
        # Texts are searched apart from their headers, so that `^` and `$` mean what they say.
        ends = (lines.sizes + 1).cumsum()
        places = ends - lines.sizes - 1
        joined = lay_out(lines.data, lines.starts, lines.sizes, places, int(ends[-1]))
        joined[ends - 1] = 10
        start, view = 0, joined.data
        while found := self._any.search(view, start, len(view) - 1):
            at = int(ends.searchsorted(found.start(), "right"))
            lines.rewrite(at, self._replace(lines.text(at)))
            if (start := int(ends[at])) == len(view):
                break

    def _replace(self, text: bytes) -> bytes:
        for pattern in self._each:
            parts, done = [], 0
            for found in pattern.finditer(text):
                start, end = found.span()
                if start < end:
                    parts.append(text[done:start])
                    done = end
            text = b"***".join([*parts, text[done:]])
        return text


def _compile(pattern: str) -> Any:
    import re2  # An agent with no pattern, among pods that have the plugin, never needs it.

    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors = False
    try:
        if unsupported := {r"\A", r"\z", r"\C"}.intersection(_ESCAPE.findall(pattern)):
            raise re2.error(f"{min(unsupported)} is not allowed: use ^, $ or .")
        re2.compile(pattern.encode(), options)  # Alone, so that an error quotes it as it is.
        compiled = re2.compile(f"(?m:{pattern})".encode(), options)
    except re2.error as error:
        (cause,) = error.args
        raise PodlightError(
            f"agent.redact cannot use the pattern '{pattern}':"
            f" {cause.decode(errors='replace') if isinstance(cause, bytes) else cause}"
            " (patterns have RE2's syntax, with no lookaround and no backreferences)"
        ) from None
    if compiled.search(b""):
        raise PodlightError(
            f"agent.redact cannot use the pattern '{pattern}': it matches an empty line"
        )
    return compiled
