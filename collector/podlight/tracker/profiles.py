"""Reads an attempt's stack, profile and curves from the ledger, and finds stalled attempts."""

from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.curves import build_curves
from podlight.explain.profile import (
    AttemptProfile,
    StalledAttempt,
    TimeGain,
    compose_profile_line,
    compose_profile_section,
    find_gain,
)
from podlight.explain.stack import compose_stack_section
from podlight.ledger import records
from podlight.ledger.records import Change
from podlight.ledger.writer import Transaction
from podlight.model.evaluation import ClosingLine
from podlight.model.facts.stacks import Profiled
from podlight.model.location import choose_stack
from podlight.model.record import AttemptRecord
from podlight.model.summary import Summary
from podlight.tracker.baselines import BaselineReader
from podlight.tracker.notices.rules import is_stalled, measure_idle


def _find_profile(record: AttemptRecord) -> Profiled | None:
    profiles = (one.samples.profile for one in reversed(record.processes) if one.samples)
    return next(filter(None, profiles), None)


def _compare_profile(
    connection: sa.Connection,
    reader: BaselineReader,
    summary: Summary,
    profile: Profiled,
    now: float,
) -> TimeGain | None:
    """Return the function that gained the time, if the attempt is slower than usual."""
    if summary.ended_at is not None and not reader.is_slow(summary):
        return None
    comparison = reader.compare(summary, now)
    if not (comparison and comparison.slow and (key := comparison.reference_key)):
        return None
    if not (stored := records.load_attempts(connection, [key]).get(key)):
        return None
    usual, seconds = _find_profile(stored.record), 0.0
    if not usual:
        seconds = records.load_summaries(connection, [key])[key].duration or 0
    return find_gain(profile, usual, seconds, comparison.reference_run_id)


def read_profile(
    connection: sa.Connection, settings: Settings, summary: Summary, now: float
) -> AttemptProfile:
    key = records.make_key(summary.install, summary.attempt, summary.execution)
    if not (stored := records.load_attempts(connection, [key]).get(key)):
        return AttemptProfile()
    record, is_open = stored.record, summary.ended_at is None
    pods = records.pick_pods(record, records.load_pods(connection, records.list_pod_keys(record)))
    stack = choose_stack(record, summary.cause, is_open)
    sections, gain = [compose_stack_section(stack, summary, now)] if stack else [], None
    if profile := _find_profile(record):
        reader = BaselineReader(connection, settings)
        gain = _compare_profile(connection, reader, summary, profile, now)
        sections.append(compose_profile_section(profile, gain, is_open))
    return AttemptProfile(
        stack=stack,
        profile=profile,
        gain=gain,
        sections=[one for one in sections if one.rows or one.sentences],
        curves=build_curves(record, pods, summary),
    )


def list_profile_lines(
    transaction: Transaction, settings: Settings, changes: Sequence[Change]
) -> Iterator[tuple[bytes, ClosingLine]]:
    connection = transaction.connection
    reader = BaselineReader(connection, settings)
    for change in changes:
        if profile := _find_profile(change.record):
            gain = _compare_profile(connection, reader, change.summary, profile, transaction.now)
            for line in compose_profile_line(profile, gain):
                yield change.key, line


def find_stalled(
    connection: sa.Connection, settings: Settings, summaries: Iterable[Summary], now: float
) -> list[StalledAttempt]:
    """Return those among *summaries* that are stalled. A task with no baseline never is."""
    reader, found = BaselineReader(connection, settings), []
    for summary in summaries:
        if idle := measure_idle(summary, now):
            baseline = reader.read(summary)[1]
            if baseline and is_stalled(idle, baseline.duration):
                found.append(StalledAttempt(summary, idle, baseline.duration.usual))
    return sorted(found, key=lambda one: -one.idle_seconds)
