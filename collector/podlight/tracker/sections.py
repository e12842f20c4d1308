"""Lists the features that add closing lines and `explain` sections from tables of their own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.sections import AttemptSection, AttemptSections
from podlight.ledger.records import Change
from podlight.ledger.writer import Transaction
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary

LineSource = Callable[
    [Transaction, Settings, Sequence[Change]], Iterable[tuple[bytes, ClosingLine]]
]
"""Gives lines, each with its attempt's key, for attempts whose closing lines are due.

It is asked again whenever such an attempt changes, and a line whose `dedup_key` differs is written
as a correction. It may be asked before any other consumer has seen the attempt.
"""

SectionSource = Callable[[sa.Connection, Settings, Summary, float], Iterable[AttemptSection]]
"""Gives the sections of one attempt, open or ended. The last argument is the time."""

LINE_SOURCES: list[LineSource] = []

SECTION_SOURCES: list[SectionSource] = []


def gather_lines(
    transaction: Transaction, settings: Settings, changes: Sequence[Change]
) -> dict[bytes, list[ClosingLine]]:
    """Return the lines of every source, by attempt."""
    lines = defaultdict(list)
    for source in LINE_SOURCES if changes else ():
        for key, line in source(transaction, settings, changes):
            lines[key].append(line)
    return lines


def gather_sections(
    connection: sa.Connection, settings: Settings, summary: Summary, now: float
) -> AttemptSections:
    found = (source(connection, settings, summary, now) for source in SECTION_SOURCES)
    return AttemptSections([section for some in found for section in some])
