"""Lays a run's attempts out in time, in a bounded number of rows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from podlight.explain.critical_path import PathSegment, list_phases
from podlight.explain.run import MAX_WATERFALL_ROWS, WaterfallRow
from podlight.model.runs.record import RunAttempt
from podlight.model.summary import Summary

_MOST_PER_TASK = 10


def select_rows(
    attempts: Sequence[RunAttempt], path: Sequence[PathSegment]
) -> tuple[list[list[RunAttempt]], set[bytes]]:
    """Return the attempts of each row, and the keys of those on the path.

    The path comes first, then what did not succeed, then the longest.
    """
    critical = {segment.attempt.key for segment in path}

    def rank(one: RunAttempt) -> tuple[bool, bool, float]:
        seconds = (one.ended_at or one.began_at) - one.began_at
        return one.key not in critical, one.state == "success", -seconds

    by_task = defaultdict(list)
    for one in sorted(attempts, key=rank):
        by_task[one.task_id].append(one)
    groups = []
    for some in by_task.values():
        shown = max(_MOST_PER_TASK, sum(one.key in critical for one in some))
        groups += [[one] for one in some[:shown]] + ([some[shown:]] if some[shown:] else [])
    groups.sort(key=lambda group: rank(group[0]))
    return groups[:MAX_WATERFALL_ROWS], critical


def build_waterfall(
    groups: Sequence[Sequence[RunAttempt]],
    critical: Collection[bytes],
    summaries: Mapping[bytes, Summary],
    usual_runs: Sequence[tuple[float, Sequence[RunAttempt]]],
    now: float,
) -> tuple[WaterfallRow, ...]:
    """Each of *usual_runs* is a run's start and its attempts, in order of time."""
    spans = defaultdict(list)
    for started_at, attempts in usual_runs:
        own: dict[str, tuple[float, float]] = {}
        for one in attempts:
            first, last = own.get(one.task_id, (one.began_at, 0))
            own[one.task_id] = first, max(last, one.ended_at or 0)
        for task_id, (first, last) in own.items():
            spans[task_id].append((first - started_at, last - started_at))
    rows = []
    for group in groups:
        one, alone, usual = group[0], len(group) == 1, spans.get(group[0].task_id)
        ends = [other.ended_at or 0 for other in group]
        summary = summaries.get(one.key) if alone else None
        rows.append(
            WaterfallRow(
                task_id=one.task_id,
                map_index=one.map_index if alone else -1,
                loop=one.loop if alone else "",
                try_number=one.try_number,
                attempts=len(group),
                state=one.state,
                start=min(other.began_at for other in group),
                end=max(ends) if all(ends) else None,
                phases=tuple(list_phases(summary, one.ended_at or now)) if summary else (),
                critical=one.key in critical,
                usual=(median(a for a, _ in usual), median(b for _, b in usual)) if usual else None,
            )
        )
    return tuple(sorted(rows, key=lambda row: row.start))
