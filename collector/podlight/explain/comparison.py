"""How an attempt compares with its task's earlier successes, and the words for that."""

from collections.abc import Callable, Iterator

import msgspec

from podlight.explain.run_sentences import round_seconds
from podlight.explain.sections import AttemptSection
from podlight.model.baseline import Baseline, UsualRange
from podlight.model.environment import Difference
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_seconds


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """An attempt against what was usual when it began. It lists differences, and names no cause."""

    seconds: float | None
    """Its duration or, while it runs, its age."""
    baseline: Baseline | None
    """None until the task has succeeded in five runs."""
    slow: bool
    reference_run_id: str
    """The run of the last usual success or, if the attempt failed, of the last success."""
    reference_key: bytes | None
    """The ledger's key of that attempt."""
    changes: tuple[Difference, ...] | None
    """None if nothing is known of what that run ran with."""


def describe_comparison(summary: Summary, comparison: Comparison) -> str:
    """Return the sentences for a slow or a failed attempt. An ordinary one has none."""
    sentences, failed = [], summary.state == "failed"
    if comparison.slow and comparison.baseline and comparison.seconds:
        took, usual = map(round_seconds, (comparison.seconds, comparison.baseline.duration.usual))
        so_far = " so far" if summary.ended_at is None else ""
        sentences.append(f"Slower than usual: {took}{so_far}, against {usual}.")
    if (failed or comparison.slow) and comparison.changes is not None:
        since = "its last success" if failed else "the last usual run"
        names = ", ".join(change.name for change in comparison.changes)
        sentences.append(
            f"Changed since {since}: {names}." if names else f"No change was seen since {since}."
        )
    return " ".join(sentences)


def compose_comparison_line(summary: Summary, comparison: Comparison) -> Iterator[ClosingLine]:
    """A fact that comes late may add a difference, which `explain` shows: the line stays."""
    if text := describe_comparison(summary, comparison):
        yield ClosingLine("comparison", "warning" if comparison.slow else "info", text, "written")


def compose_comparison_section(summary: Summary, comparison: Comparison) -> AttemptSection:
    rows, used = [], summary.used
    if baseline := comparison.baseline:
        for name, value, usual, form in (
            ("duration", comparison.seconds, baseline.duration, format_seconds),
            ("peak memory", used.peak_memory_bytes, baseline.memory, format_bytes),
            ("CPU time", used.cpu_seconds, baseline.cpu, format_seconds),
        ):
            if usual:
                rows.append((name, _describe_figure(value, usual, form)))
    for change in comparison.changes or ():
        values = f"{change.after}, was {change.before} in" if change.before else "changed since"
        rows.append((change.name, f"{values} run {comparison.reference_run_id}"))
    sentence = describe_comparison(summary, comparison)
    return AttemptSection(
        name="comparison",
        title="Against earlier runs",
        sentences=[sentence] if sentence else [],
        rows=rows,
        data=msgspec.to_builtins(comparison),
    )


def _describe_figure(value: float | None, usual: UsualRange, form: Callable[[float], str]) -> str:
    text = f"usually {form(usual.usual)} ({form(usual.low)} to {form(usual.high)})"
    return text if value is None else f"{form(value)}, {text}"
