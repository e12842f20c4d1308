"""This module writes the SPL that selects lines, and tells indexed values from a line's text.

Splunk also makes fields of `name=value` pairs and JSON in an event's text, so `name="value"`
would let a line claim any id. Only `name::value` sees the indexed field alone, but it ignores
case, takes `*` for a wildcard and has no documented quoting. So it narrows the search with a
wildcard for every odd character, `where` makes it exact, and `read_indexed` checks each row.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

import msgspec

from podlight.config.stores import Splunk
from podlight.model.origin import JOB
from podlight.stores.reading import Match

Row = Mapping[str, str | list[str]]
_PUNCTUATION = re.compile(r"[^A-Za-z0-9\x80-\U0010ffff]")


def format_search(settings: Splunk, match: Match) -> str:
    names = dict.fromkeys([settings.index, *settings.allowed_indexes]) if settings.index else {}
    indexes = " OR ".join(f"index={_quote(name)}" for name in names) or "index=*"
    terms = " ".join(
        f"{name}::{_loosen(value)}" if value else f"NOT {name}::*"
        for name, value in {"job": JOB, **match}.items()
    )
    exact = " AND ".join(
        f"{name}={_quote(value)}"
        for name, value in match.items()
        if not re.fullmatch(r"-?\d*", value)
    )
    return f"search ({indexes}) {terms}" + (f" | where {exact}" if exact else "")


def format_text_filter(texts: tuple[str, ...]) -> str:
    """Return the command that keeps the events that hold one of *texts*.

    A search term would match only whole words, without case and with wildcards. In this pattern
    all punctuation is given by its code, so none of it can be SPL, a macro or a pattern.
    """
    spelled = (_PUNCTUATION.sub(lambda found: f"\\x{ord(found[0]):02x}", text) for text in texts)
    return f"where match(_raw, {_quote('|'.join(spelled))})"


def read_indexed(row: Row, name: str, wanted: str | None = None) -> str:
    """Return the indexed value of a field, to which the event's text may have added others."""
    values = row.get(name, "")
    text = row.get("_raw", "")
    if isinstance(values, str):
        # Most attempts have no loop, so a lone value may be the text's.
        return "" if name == "loop" and not wanted and f"loop={values}" in text else values
    if len(set(values)) == 1:
        return values[0]
    pattern = "*" if wanted is None else _loosen(wanted).lower()
    if name == "seq":
        pattern = "[0-9]" * 19

    def count_unexplained(value: str) -> int:
        is_in_text = value in text or msgspec.json.encode(value).decode() in text
        return values.count(value) - is_in_text

    possible = [value for value in values if fnmatchcase(value.lower(), pattern)]
    return max(possible, key=count_unexplained, default="")


def depends_on_text(row: Row, name: str, wanted: str | None) -> bool:
    """Return whether `read_indexed` needs the event's text to tell this field's value."""
    values = row.get(name, "")
    if isinstance(values, str):
        return bool(values) and name == "loop" and not wanted
    return len(set(values)) != 1


def _loosen(value: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "*", value)


def _quote(value: str) -> str:
    return '"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"'))
