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
from podlight.tracker import baselines, profiles
from podlight.tracker.errors import sharing
from podlight.tracker.glue import attempts as glue

LineSource = Callable[
    [Transaction, Settings, Sequence[Change]], Iterable[tuple[bytes, ClosingLine]]
]
"""Gives lines, each with its attempt's key, for attempts whose closing lines are due.

It is asked again whenever such an attempt changes, and a line whose `dedup_key` differs is written
as a correction. It may be asked before any other consumer has seen the attempt.
"""

DagIds = tuple[str, ...] | None
SectionSource = Callable[
    [sa.Connection, Settings, Summary, float, DagIds], Iterable[AttemptSection]
]
"""Gives the sections of one attempt, open or ended, at a time.

Unless the DAG ids are None, a section may name or count no other DAG than those.
"""

LINE_SOURCES: list[LineSource] = [
    sharing.list_error_lines,
    glue.list_glue_lines,
    baselines.list_comparison_lines,
    profiles.list_profile_lines,
]

SECTION_SOURCES: list[SectionSource] = [
    sharing.list_error_sections,
    glue.list_glue_sections,
    baselines.list_comparison_sections,
]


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
    connection: sa.Connection, settings: Settings, summary: Summary, now: float, dag_ids: DagIds
) -> AttemptSections:
    found = (source(connection, settings, summary, now, dag_ids) for source in SECTION_SOURCES)
    return AttemptSections([section for some in found for section in some])
