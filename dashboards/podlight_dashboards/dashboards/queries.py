"""Builds the PromQL of panels. No query needs a recording rule."""

from functools import partial

from podlight.model.metrics import Metric
from podlight.model.metrics.attempts import INSTALL_INFO

TASK = "install, dag_id, task_id"
_VARIABLES = ("install", "dag_id", "task_id")


def select(metric: Metric, *matchers: str, suffix: str = "") -> str:
    """The series that the dashboard's variables select, as far as the metric has their labels."""
    chosen = [f'{name}=~"${name}"' for name in _VARIABLES if name in metric.labels]
    terms = ", ".join(('cluster="$cluster"', *chosen, *matchers))
    return f"{metric.name}{suffix}{{{terms}}}"


def aggregate(operator: str, expression: str, by: str = "") -> str:
    return f"{operator} by ({by}) ({expression})" if by else f"{operator}({expression})"


def _merge_targets(operator: str, metric: Metric, expression: str) -> str:
    """A stored counter is one series, whichever pods or replicas have served it."""
    return aggregate(operator, expression, ", ".join(metric.labels))


def sum_of(metric: Metric, *matchers: str, by: str = "") -> str:
    return aggregate("sum", select(metric, *matchers), by)


def max_of(metric: Metric, *matchers: str, by: str = "") -> str:
    return aggregate("max", select(metric, *matchers), by)


def max_in_step(metric: Metric, *matchers: str, by: str = "") -> str:
    """The highest value within each step, so that a long range hides no spike."""
    return aggregate("max", f"max_over_time({select(metric, *matchers)}[$__interval])", by)


def rate(metric: Metric, *matchers: str, by: str = "") -> str:
    return aggregate("sum", f"rate({select(metric, *matchers)}[$__rate_interval])", by)


def estimated_increase(metric: Metric, *matchers: str) -> str:
    """An agent's counter's growth over the range, with Prometheus' extrapolation."""
    return f"round(sum(increase({select(metric, *matchers)}[$__range])))"


def increase_between_ends(metric: Metric, *matchers: str, by: str) -> str:
    """Every task's growth over the range, from its two ends: reading all between takes seconds.

    Where Prometheus has nothing at the start, it is the whole count, and `counted` says so.
    """
    series = select(metric, *matchers)
    now = _merge_targets("max", metric, series)
    before = _merge_targets("max", metric, f"last_over_time({series}[1h] offset $__range)")
    was_scraped = f"last_over_time({select(INSTALL_INFO)}[1h] offset $__range)"
    grown = f"{now} - {before} >= 0"
    in_range = f"{grown} or {now} and on (install) {was_scraped}"
    either = (
        f'label_replace({in_range}, "counted", "in the range", "", "") or ignoring (counted) '
        f'label_replace({now}, "counted", "since first seen", "", "")'
    )
    return aggregate("sum", either, f"{by}, counted") + " > 0"


def increase_in_range(metric: Metric, *matchers: str, by: str = "") -> str:
    """A stored counter's growth over the range. It is exact, unless the ledger was lost."""
    series, highest = select(metric, *matchers), partial(_merge_targets, "max", metric)
    window = f"{series}[$__range]"
    last = f"{highest(series)} or {highest(f'last_over_time({window})')}"
    exact = f"({last}) - {_merge_targets('min', metric, f'min_over_time({window})')}"
    restarted = highest(f"increase({window}) and resets({window}) > 0")
    return aggregate("sum", f"{restarted} or ({exact})", by)


def increase_in_step(metric: Metric, *matchers: str, by: str = "") -> str:
    """A stored counter's growth in each step. Each count falls in one step, outages included."""
    series = select(metric, *matchers)
    last = _merge_targets("max", metric, f"last_over_time({series}[1h])")
    before = _merge_targets("max", metric, f"last_over_time({series}[1h] offset $__interval)")
    first = _merge_targets("min", metric, f"min_over_time({series}[$__interval])")
    return aggregate("sum", f"{last} - ({before} or {first}) >= 0", by)


def quantile(
    share: float, metric: Metric, *matchers: str, by: str = "", over: str = "$__rate_interval"
) -> str:
    """Absent, not NaN, where nothing was observed."""
    buckets = f"increase({select(metric, *matchers, suffix='_bucket')}[{over}])"
    summed = aggregate("sum", buckets, f"le, {by}" if by else "le")
    return f"histogram_quantile({share}, {summed}) >= 0"


def or_zero(expression: str) -> str:
    """Zero where the series are absent, but only while an exporter is there to say so."""
    return f"{expression} or 0 * count({select(INSTALL_INFO)})"


def top(expression: str, rows: int = 20) -> str:
    return f"topk({rows}, {expression})"
