"""Prices an AWS Glue run."""

from podlight.config.glue import GluePrices
from podlight.model.glue import ReportedGlueRun
from podlight.tracker.cost.pricing import HOUR


def measure_runtime(run: ReportedGlueRun, now: float) -> float:
    """Return for how long it has had workers. AWS may give no time until a run has ended."""
    if run.execution_seconds or run.state not in ("RUNNING", "STOPPING"):
        return run.execution_seconds
    return max(now - run.started_at, 0)


def measure_dpu_seconds(run: ReportedGlueRun, prices: GluePrices, now: float) -> float:
    """Return what it is billed for. A run that never got workers is free."""
    if run.metered_dpu_seconds > 0:
        return run.metered_dpu_seconds
    if not (seconds := measure_runtime(run, now)):
        return 0
    legacy = run.is_spark and run.major_version in (0, 1)
    least = prices.legacy_minimum_seconds if legacy else prices.minimum_seconds
    return max(seconds, least) * run.dpus


def find_dpu_price(run: ReportedGlueRun, prices: GluePrices) -> float:
    """Return the price of one of its DPUs for an hour."""
    if not run.is_spark:
        return prices.python_shell if run.job_type == "pythonshell" else prices.ray
    if run.worker_type.startswith("R."):
        price = prices.memory_optimized
    else:
        price = prices.flex if run.execution_class == "FLEX" else prices.standard
    return price * (prices.version_6_factor if (run.major_version or 0) >= 6 else 1)


def price_glue_run(run: ReportedGlueRun, prices: GluePrices, now: float) -> float:
    return measure_dpu_seconds(run, prices, now) / HOUR * find_dpu_price(run, prices)
