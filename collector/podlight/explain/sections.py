"""The sections that features add to an attempt's explanation, from tables of their own."""

from typing import Any

import msgspec


class AttemptSection(msgspec.Struct, frozen=True, kw_only=True):
    """What one feature says of an attempt: some sentences, then a table of labels and texts."""

    name: str
    """Its key in `--json`."""
    title: str
    sentences: list[str] = []
    rows: list[tuple[str, str]] = []
    data: Any = None
    """The typed value behind the words, for `--json`."""
    from_log: bool = False
    """It holds text that the task wrote, so only those who may read logs are shown it."""


class AttemptSections(msgspec.Struct, frozen=True):
    """The sections of one attempt, in the order in which they are shown."""

    sections: list[AttemptSection]
