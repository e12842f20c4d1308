"""Renders attempts for a terminal: as a table, or one of them explained."""

from collections.abc import Iterator, Sequence

from podlight.cli.profile_views import draw_curves
from podlight.cli.text import format_cell, format_table
from podlight.explain.attempt import name_task
from podlight.explain.curves import AttemptCurves
from podlight.explain.explanation import Explanation, MappedTask, Rows
from podlight.explain.sections import AttemptSection
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_seconds, format_time

_FIGURES = ("EXECUTION", "TRY", "WAIT", "DURATION", "CPU", "PEAK MEMORY")
_BAR = 40
_MOST_EXCEPTION = 80


def format_attempts(summaries: Sequence[Summary], now: float) -> list[str]:
    """A table, without the columns that tell these attempts apart in no way."""
    rows = [_make_row(summary, now) for summary in summaries]
    hidden = {
        "INSTALL": len({summary.install for summary in summaries}) == 1,
        "EXECUTION": not any(summary.execution for summary in summaries),
        "CAUSE": not any(summary.cause for summary in summaries),
        "EXCEPTION": not any(row["EXCEPTION"] for row in rows),
    }
    names = [name for name in rows[0] if not hidden.get(name)]
    right = [number for number, name in enumerate(names) if name in _FIGURES]
    return format_table([names, *([row[name] for name in names] for row in rows)], right)


def _make_row(summary: Summary, now: float) -> dict[str, str]:
    used, wait, duration = summary.used, summary.wait_seconds, summary.duration
    if summary.ended_at is None and summary.started_at:
        duration = max(now - summary.started_at, 0)
    elif summary.ended_at is None:
        wait = max(now - summary.began_at, 0)
    peak = used.peak_memory_bytes
    return {
        "STARTED (UTC)": format_time(summary.started_at) if summary.started_at else "-",
        "INSTALL": summary.install,
        "DAG": summary.attempt.dag_id,
        "TASK": name_task(summary.attempt),
        "RUN": summary.attempt.run_id,
        "EXECUTION": str(summary.execution),
        "TRY": str(summary.attempt.try_number),
        "STATE": summary.state,
        "WAIT": "-" if wait is None else format_seconds(wait),
        "DURATION": "-" if duration is None else format_seconds(duration),
        "CPU": "-" if used.cpu_seconds is None else format_seconds(used.cpu_seconds),
        "PEAK MEMORY": "-" if peak is None else format_bytes(peak),
        "CAUSE": summary.cause.kind if summary.cause else "",
        "EXCEPTION": _name_exception(summary),
    }


def _name_exception(summary: Summary) -> str:
    if not (cause := summary.cause) or cause.kind != "exception":
        return ""
    text = ": ".join(filter(None, (cause.text, format_cell(cause.detail))))
    return text if len(text) <= _MOST_EXCEPTION else f"{text[: _MOST_EXCEPTION - 3]}..."


def format_mapped_task(task: MappedTask) -> Iterator[str]:
    yield from (format_cell(task.title), "", task.outcome)
    for indexes, outcome in task.problems:
        yield f"  {indexes} {format_cell(outcome)}"
    if task.durations:
        yield format_cell(task.durations)


def format_explanation(
    explanation: Explanation,
    sections: Sequence[AttemptSection] = (),
    curves: AttemptCurves | None = None,
) -> Iterator[str]:
    yield from (format_cell(explanation.title), "", format_cell(explanation.outcome))
    yield from (f"  - {format_cell(evidence)}" for evidence in explanation.evidence)
    if explanation.advice:
        yield explanation.advice
    if explanation.last_lines:
        yield from ("", "Last lines of the container")
        yield from (f"  | {format_cell(line)}" for line in explanation.last_lines)
    for section in sections:
        yield from ("", section.title)
        yield from (f"  {format_cell(sentence)}" for sentence in section.sentences)
        yield from (f"  {line}" for line in (format_table(section.rows) if section.rows else ()))
    yield from _format_section("Timeline", _draw_timeline(explanation), right=[1])
    yield from _format_section("Used", explanation.usage)
    if curves and curves.series:
        yield from draw_curves(curves)
    yield from _format_section("Airflow", explanation.context)
    yield from _format_section("Pods", explanation.pods)
    if explanation.log:
        yield from ("", format_cell(explanation.log))


def _format_section(
    title: str, rows: Rows | list[list[str]], right: Sequence[int] = ()
) -> Iterator[str]:
    if rows:
        yield from ("", title)
        yield from (f"  {line}" for line in format_table(rows, right))


def _draw_timeline(explanation: Explanation) -> list[list[str]]:
    whole = sum(row.seconds for row in explanation.timeline)
    rows, elapsed = [], 0.0
    for name, seconds, is_open in explanation.timeline:
        left, right = (round(at / (whole or 1) * _BAR) for at in (elapsed, elapsed + seconds))
        left = min(left, _BAR - 1)
        bar = ("·" * left + "█" * max(right - left, 1)).ljust(_BAR, "·")
        rows.append([name, format_seconds(seconds), f"{bar} so far" if is_open else bar])
        elapsed += seconds
    total = ["in all", format_seconds(whole), f"from {format_time(explanation.began_at)} UTC"]
    return [*rows, total] if rows else []
