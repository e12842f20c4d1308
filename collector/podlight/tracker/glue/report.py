"""Adds up the Glue runs of a period by job, and advises on each job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import median

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.glue import GluePrices
from podlight.config.settings import Settings
from podlight.explain.glue_report import GlueAdvice, GlueJobRow, GlueReport
from podlight.ledger.glue import glue_runs, read_glue_runs
from podlight.model.glue import COST_KIND, GlueRun
from podlight.model.units import format_count, format_money, format_seconds
from podlight.tracker.cost.charges import CostDimensions, Totals
from podlight.tracker.glue.pricing import price_glue_run
from podlight.tracker.periods import Period
from podlight.tracker.scope import Selection

_LEAST_RUNS = 3
_LEAST_SAVING = 0.01
_SCALING_WORKERS = 10
_SCALING_SECONDS = 300
_FLEX_WORKERS = ("G.1X", "G.2X")
_MODERN_VERSION = 3
"""Auto scaling and Flex need it."""

_JobName = tuple[str, str, str]


def build_glue_report(
    connection: sa.Connection,
    settings: Settings,
    selection: Selection,
    period: Period,
    entries: Iterable[tuple[CostDimensions, Totals]],
) -> GlueReport:
    """Costs come from the report's own *entries*, so they add up to it, and outlast the runs."""
    costs, outside = defaultdict[_JobName, float](float), defaultdict[_JobName, float](float)
    for dimensions, totals in entries:
        if amount := totals.amounts.get(COST_KIND):
            account, _, job = dimensions.queue.partition("/")
            costs[dimensions.install, account, job] += amount
            outside[dimensions.install, account, job] += amount if dimensions.component else 0

    column = glue_runs.c
    within = column.ended_at >= period.since, column.ended_at < period.until
    select = sa.select(column.record).where(*within, *selection.narrow(glue_runs))
    select = select.order_by(column.install, column.account, column.job, column.started_at)
    rows = {name: _add_up(name, [], cost, outside[name]) for name, cost in costs.items()}
    types, classes, versions = Counter[str](), Counter[str](), Counter[str]()
    advice: list[GlueAdvice] = []
    by_job = groupby(read_glue_runs(connection, select), lambda r: (r.install, r.account, r.job))
    for name, group in by_job:
        runs = list(group)
        rows[name] = _add_up(name, runs, costs[name], outside[name])
        types.update(map(name_worker_type, runs))
        classes.update(run.execution_class for run in runs)
        versions.update(run.glue_version or "unknown" for run in runs)
        if known := settings.glue.get(name[1]):
            advice += _advise(runs, known.prices)
    return GlueReport(
        jobs=sorted(rows.values(), key=lambda row: -row.cost),
        worker_types=dict(types.most_common()),
        execution_classes=dict(classes.most_common()),
        glue_versions=dict(versions.most_common()),
        advice=sorted(advice, key=lambda one: -(one.saving or 0)),
    )


def name_worker_type(run: GlueRun) -> str:
    return "Python shell" if run.job_type == "pythonshell" else run.worker_type or "Standard"


def _add_up(name: _JobName, runs: Sequence[GlueRun], cost: float, outside: float) -> GlueJobRow:
    seconds = sum(run.runtime_seconds for run in runs)
    return GlueJobRow(
        install=name[0],
        account=name[1],
        job=name[2],
        runs=len(runs),
        retries=sum(run.retry > 0 for run in runs),
        run_seconds=seconds,
        mean_workers=sum(run.mean_workers * run.runtime_seconds for run in runs) / (seconds or 1),
        outcomes=dict(Counter(run.state for run in runs).most_common()),
        cost=cost,
        cost_outside_tasks=outside,
    )


def _advise(runs: Sequence[GlueRun], prices: GluePrices) -> Iterator[GlueAdvice]:
    """Only the runs that are set up as the latest count, so advice that was taken goes away."""

    def setup(run: GlueRun) -> tuple[object, ...]:
        return run.glue_version, run.execution_class, run.worker_type, run.auto_scaling

    last = runs[-1]
    alike = [run for run in runs if setup(run) == setup(last)]
    times = [run.runtime_seconds for run in alike if run.state == "SUCCEEDED"]
    about = GlueAdvice(
        install=last.install, account=last.account, job=last.job, kind="version", text=""
    )

    def save(**change: str) -> float:
        pairs = ((run, replace(run, **change)) for run in alike)
        return sum(price_glue_run(a, prices, 0) - price_glue_run(b, prices, 0) for a, b in pairs)

    if not last.is_spark or last.major_version is None:
        return
    if last.major_version < _MODERN_VERSION:
        text = (
            f"Move from Glue {last.glue_version} to a current version, for auto scaling and Flex."
        )
        if (saving := save(glue_version=f"{_MODERN_VERSION}.0")) >= _LEAST_SAVING:
            amount = format_money(saving, last.currency)
            text += f" Its longer minimum billed time cost {amount} in this period."
        yield replace(about, text=text, saving=saving if saving >= _LEAST_SAVING else None)
        return
    if len(times) < _LEAST_RUNS:
        return
    scalable = last.worker_type.startswith(("G.", "R.")) and not last.auto_scaling
    if scalable and last.workers >= _SCALING_WORKERS and median(times) >= _SCALING_SECONDS:
        text = (
            f"Try auto scaling: it holds {format_count(last.workers, 'worker')} for all of a usual "
            f"{format_seconds(median(times))}. Glue's API does not say how many of them are idle."
        )
        yield replace(about, kind="auto_scaling", text=text)
    flexible = last.job_type == "glueetl" and last.worker_type in _FLEX_WORKERS
    if flexible and (saving := save(execution_class="FLEX")) >= _LEAST_SAVING:
        text = (
            f"Use Flex if it may start late and run longer: that would have saved up to "
            f"{format_money(saving, last.currency)} in this period."
        )
        waits = f" {last.attempt.dag_id}.{last.attempt.task_id} starts it." if last.attempt else ""
        yield replace(about, kind="flex", text=text + waits, saving=saving)
