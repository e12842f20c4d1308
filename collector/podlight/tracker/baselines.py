"""Compares attempts with their tasks' earlier successes, and adds each success to those."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import tzinfo

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.explain.comparison import (
    Comparison,
    compose_comparison_line,
    compose_comparison_section,
)
from podlight.explain.sections import AttemptSection
from podlight.ledger import task_runs
from podlight.ledger.database import get_cache
from podlight.ledger.records import Change
from podlight.ledger.task_runs import TaskName, TaskRun
from podlight.ledger.writer import Transaction
from podlight.model.baseline import (
    RECENT_RUNS,
    SLOW_FACTOR,
    SLOW_SECONDS,
    Baseline,
    Measurement,
    UsualRange,
    estimate_range,
    is_frequent,
    is_slow,
)
from podlight.model.environment import TaskEnvironment, list_differences, read_environment
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary

_SHORTEST = "shortest_durations"
"""Names a cache on the connection that writes: for each task, at most its shortest recent run."""
_MAX_CACHED = 20_000

_decode_environment = msgspec.msgpack.Decoder(TaskEnvironment).decode


def identify_task(summary: Summary) -> TaskName:
    return TaskName(summary.install, summary.attempt.dag_id, summary.attempt.task_id)


def find_scheduled_time(summary: Summary) -> int:
    """Return the run's place in the calendar. A backfill of a Monday is compared with Mondays."""
    context = summary.context
    times = context.run_after, context.run_started_at, summary.began_at
    if context.run_type == "backfill":
        times = context.data_interval[1] if context.data_interval else None, *times[1:]
    at = next(filter(None, times), 0)
    return int(at if 0 < at < summary.began_at + 86400 else summary.began_at)


def read_stored_environment(run: TaskRun) -> TaskEnvironment | None:
    return _decode_environment(run.environment) if run.environment else None


def load_earlier(
    connection: sa.Connection, task: TaskName, before: float, at: float
) -> list[TaskRun]:
    """Return the runs that a baseline for the time *at* rests on, oldest first."""
    runs = task_runs.load_task_runs(connection, task, before)
    if len(runs) == task_runs.KEPT_RUNS and is_frequent(
        [Measurement(run.scheduled_for, 0) for run in runs[-RECENT_RUNS:]]
    ):
        runs[:0] = task_runs.load_same_time(connection, task, runs[0].ended_at - 0.001, at)
    return runs


def estimate_baseline(earlier: Sequence[TaskRun], at: float, zone: tzinfo) -> Baseline | None:
    """The spread of a mapped task reaches to that of each run's longest instance."""

    def estimate(read: Callable[[TaskRun], float | None]) -> UsualRange | None:
        known = [(run.scheduled_for, read(run)) for run in earlier]
        return estimate_range([Measurement(t, v) for t, v in known if v is not None], at, zone)

    if not (duration := estimate(lambda run: run.seconds)):
        return None
    if earlier[-1].attempts > 1 and (longest := estimate(lambda run: run.longest_seconds)):
        duration = replace(duration, high=max(duration.high, longest.high))
    memory, cpu = estimate(lambda run: run.peak_memory_bytes), estimate(lambda run: run.cpu_seconds)
    return Baseline(duration, memory, cpu)


class BaselineReader:
    """Compares some attempts. The instances of a mapped task share one reading of its history."""

    def __init__(self, connection: sa.Connection, settings: Settings) -> None:
        self._connection = connection
        self._zone = settings.tracker.load_zone()
        self._found: dict[tuple[TaskName, str], tuple[list[TaskRun], Baseline | None]] = {}

    def read(self, summary: Summary) -> tuple[list[TaskRun], Baseline | None]:
        """Return the task's other runs that had ended when the attempt began, and its baseline."""
        task, run_id = name = identify_task(summary), summary.attempt.run_id
        if name not in self._found:
            at, before = find_scheduled_time(summary), summary.started_at or summary.began_at
            loaded = load_earlier(self._connection, task, before, at)
            earlier = [run for run in loaded if run.run_id != run_id]
            self._found[name] = earlier, estimate_baseline(earlier, at, self._zone)
        return self._found[name]

    def is_slow(self, summary: Summary) -> bool:
        """Return whether an attempt that has ended was slow. Most need no baseline for that."""
        if (seconds := summary.duration or 0) < SLOW_SECONDS:
            return False
        task, cache = identify_task(summary), get_cache(self._connection).get(_SHORTEST, {})
        if seconds < cache.get(task, 0) * SLOW_FACTOR:
            return False
        if (task, summary.attempt.run_id) not in self._found:
            before = summary.started_at or summary.began_at
            if (shortest := task_runs.find_shortest(self._connection, task, before)) is None:
                return False
            # Runs that ended after this attempt began count for the next ones.
            latest = task_runs.find_shortest(self._connection, task, math.inf)
            cache[task] = min(shortest, latest or 0)
            if seconds < shortest * SLOW_FACTOR:
                return False
        baseline = self.read(summary)[1]
        return bool(baseline and is_slow(seconds, baseline.duration))

    def compare(self, summary: Summary, now: float) -> Comparison | None:
        """Return None if the task had never succeeded."""
        return self._compare_with(summary, *self.read(summary), now)

    def compare_with_last(self, summary: Summary, now: float) -> Comparison | None:
        """As `compare` but with no baseline, which a failure that was not slow has no use for."""
        task, before = identify_task(summary), summary.started_at or summary.began_at
        runs = task_runs.load_task_runs(self._connection, task, before, limit=2)
        earlier = [run for run in runs if run.run_id != summary.attempt.run_id]
        return self._compare_with(summary, earlier, None, now)

    def _compare_with(
        self, summary: Summary, earlier: list[TaskRun], baseline: Baseline | None, now: float
    ) -> Comparison | None:
        if not earlier:
            return None
        reference = earlier[-1]
        if summary.state != "failed":
            reference = next((run for run in reversed(earlier) if not run.slow), reference)
        seconds, changes = summary.duration, None
        if summary.ended_at is None and summary.started_at:
            seconds = max(now - summary.started_at, 0)
        if old := read_stored_environment(reference):
            changes = tuple(list_differences(old, self._read_comparable(summary, old)))
        return Comparison(
            seconds=seconds,
            baseline=baseline,
            slow=bool(baseline and seconds and is_slow(seconds, baseline.duration)),
            reference_run_id=reference.run_id,
            reference_key=reference.attempt,
            changes=changes,
        )

    def _read_comparable(self, summary: Summary, old: TaskEnvironment) -> TaskEnvironment:
        """Leave out the counts that are lower only because the work was not, or is not, done."""
        new = read_environment(summary)
        if new.instances:
            run = task_runs.load_task_run(
                self._connection, identify_task(summary), summary.attempt.run_id
            )
            stored = read_stored_environment(run) if run else None
            most = max(new.instances, stored.instances if stored else 0, old.instances)
            # Instances read different amounts, so two of them cannot be compared.
            return replace(new, instances=most, disk_read_bytes=None, network_received_bytes=None)
        if summary.state == "success":
            return new
        names = "disk_read_bytes", "network_received_bytes"
        lower = [name for name in names if (getattr(new, name) or 0) < (getattr(old, name) or 0)]
        return replace(new, **dict.fromkeys(lower))


def find_baseline(
    connection: sa.Connection, settings: Settings, summary: Summary
) -> Baseline | None:
    """Return what was usual for the attempt when it began, if the task had five successes."""
    return BaselineReader(connection, settings).read(summary)[1]


def compare_attempt(
    connection: sa.Connection, settings: Settings, summary: Summary, now: float = 0
) -> Comparison | None:
    return BaselineReader(connection, settings).compare(summary, now)


def list_changes(
    connection: sa.Connection, settings: Settings, summaries: Mapping[bytes, Summary]
) -> dict[bytes, tuple[str, ...]]:
    """Return for each attempt the names of what changed since its task's last usual run."""
    reader = BaselineReader(connection, settings)
    found = {key: reader.compare(summary, 0) for key, summary in summaries.items()}
    return {key: tuple(c.name for c in one.changes or ()) for key, one in found.items() if one}


def _cache_shortest(connection: sa.Connection, changes: Sequence[Change]) -> dict[TaskName, float]:
    """Spare `BaselineReader.is_slow` a query for most of these attempts. Return the cache."""
    cache: dict[TaskName, float] = get_cache(connection).setdefault(_SHORTEST, {})
    if len(cache) > _MAX_CACHED:
        cache.clear()
    tasks = (identify_task(change.summary) for change in changes)
    cache |= task_runs.find_shortest_ever(connection, [one for one in tasks if one not in cache])
    return cache


def list_comparison_lines(
    transaction: Transaction,
    settings: Settings,
    changes: Sequence[Change],
) -> Iterator[tuple[bytes, ClosingLine]]:
    reader = BaselineReader(transaction.connection, settings)
    _cache_shortest(transaction.connection, changes)
    for change in changes:
        summary, comparison = change.summary, None
        if summary.state in ("success", "failed") and reader.is_slow(summary):
            comparison = reader.compare(summary, transaction.now)
        elif summary.state == "failed":
            comparison = reader.compare_with_last(summary, transaction.now)
        for line in compose_comparison_line(summary, comparison) if comparison else ():
            yield change.key, line


def list_comparison_sections(
    connection: sa.Connection, settings: Settings, summary: Summary, now: float, _: object
) -> Iterator[AttemptSection]:
    if comparison := compare_attempt(connection, settings, summary, now):
        section = compose_comparison_section(summary, comparison)
        if section.rows or section.sentences:
            yield section


def record_successes(
    connection: sa.Connection, settings: Settings, changes: Sequence[Change]
) -> list[Summary]:
    """Add the attempts that settle as successes to their tasks' runs. Return the slow ones."""
    changes = [change for change in changes if change.settles]
    cache = _cache_shortest(connection, changes)
    reader, slow = BaselineReader(connection, settings), []
    runs: dict[tuple[TaskName, str], TaskRun] = {}
    for change in changes:
        summary, seconds = change.summary, change.summary.duration
        ran = summary.intervals or summary.reported or seconds
        if not (summary.state == "success" and ran) or seconds is None:
            continue
        attempt, used, environment = summary.attempt, summary.used, read_environment(summary)
        run = TaskRun(
            attempt.run_id,
            find_scheduled_time(summary),
            summary.began_at,
            summary.ended_at or 0,
            1,
            seconds,
            seconds,
            used.cpu_seconds,
            used.peak_memory_bytes,
            reader.is_slow(summary),
            change.key,
            msgspec.msgpack.encode(environment),
        )
        slow += [summary] if run.slow else []
        name = identify_task(summary), attempt.run_id
        if attempt.map_index >= 0 or attempt.loop:
            old = runs.get(name) or task_runs.load_task_run(connection, *name)
            # A run that was cleared starts again, and so does its row.
            if old and old.ended_at >= (summary.context.run_started_at or -math.inf):
                run = _merge_runs(old, run, environment)
        runs[name] = run
        cache[name[0]] = min(cache[name[0]], run.seconds)
    task_runs.save_task_runs(connection, [(task, run) for (task, _), run in runs.items()])
    return slow


def _merge_runs(old: TaskRun, new: TaskRun, environment: TaskEnvironment) -> TaskRun:
    count = old.attempts + 1
    known = read_stored_environment(old) or environment
    instances = max(known.instances, environment.instances)
    longest, kept = (new, environment) if new.seconds > old.longest_seconds else (old, known)
    cpu = new.cpu_seconds if old.cpu_seconds is None else old.cpu_seconds
    if cpu is not None and new.cpu_seconds is not None:
        cpu += (new.cpu_seconds - cpu) / count
    return longest._replace(
        began_at=min(old.began_at, new.began_at),
        ended_at=max(old.ended_at, new.ended_at),
        attempts=count,
        seconds=old.seconds + (new.seconds - old.seconds) / count,
        cpu_seconds=cpu,
        peak_memory_bytes=max(old.peak_memory_bytes or 0, new.peak_memory_bytes or 0) or None,
        slow=old.slow or new.slow,
        environment=msgspec.msgpack.encode(replace(kept, instances=instances)),
    )
