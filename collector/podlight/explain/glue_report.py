"""The report's section on AWS Glue: each job's totals, counts by kind, and advice."""

from typing import Literal

import msgspec

from podlight.explain.glue import describe_glue_state
from podlight.model.units import format_count, format_number


class GlueJobRow(msgspec.Struct, frozen=True, kw_only=True):
    """The totals of one job's runs that ended in the period."""

    install: str
    account: str
    job: str
    runs: int
    retries: int
    """Glue's own."""
    run_seconds: float
    mean_workers: float
    outcomes: dict[str, int]
    cost: float
    cost_outside_tasks: float
    """Of the runs that no task started. The rest of `cost` is in the tasks' rows too."""


class GlueAdvice(msgspec.Struct, frozen=True, kw_only=True):
    """One change to a job that its runs speak for."""

    install: str
    account: str
    job: str
    kind: Literal["auto_scaling", "flex", "version"]
    text: str
    saving: float | None = None
    """What it would have saved in the period, if the runs show that."""


class GlueReport(msgspec.Struct, frozen=True, kw_only=True):
    """Each list and each count of runs has the greatest first."""

    jobs: list[GlueJobRow] = []
    worker_types: dict[str, int] = {}
    execution_classes: dict[str, int] = {}
    glue_versions: dict[str, int] = {}
    advice: list[GlueAdvice] = []


def describe_glue_job(row: GlueJobRow) -> str:
    """Say a job's runs, retries, workers and outcomes."""
    if not row.runs:
        return "its runs are no longer kept"
    parts = [format_count(row.runs, "run")]
    parts += [f"{row.retries:,} {'retry' if row.retries == 1 else 'retries'}"] * bool(row.retries)
    parts.append(f"mean workers {format_number(row.mean_workers)}")
    for state, count in row.outcomes.items():
        parts.append(f"{count:,} {describe_glue_state(state).removeprefix('was ')}")
    return ", ".join(parts)


def describe_glue_counts(report: GlueReport) -> list[str]:
    """Return a sentence each for worker types, execution classes and Glue versions."""
    counts = {
        "worker type": report.worker_types,
        "execution class": report.execution_classes,
        "Glue version": report.glue_versions,
    }
    return [
        f"Runs by {name}: {', '.join(f'{key} ({count:,})' for key, count in some.items())}."
        for name, some in counts.items()
        if some
    ]
