"""Prices an attempt: the larger of request and use, for as long as its pods held a node."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from podlight.config.tracker import Prices
from podlight.model.evaluation import ClosingLine
from podlight.model.facts.pod import Resources
from podlight.model.resources import PodInterval
from podlight.model.summary import Summary
from podlight.model.units import format_money

GIB = 1 << 30
HOUR = 3600


class Size(NamedTuple):
    """An amount of each resource that has a price."""

    cores: float = 0
    gib: float = 0
    gpus: float = 0

    def at_least(self, other: "Size") -> "Size":
        return Size(*map(max, self, other))


class Rates(NamedTuple):
    """The price of each resource for an hour."""

    core: float
    gib: float
    gpu: float

    def price(self, size: Size, seconds: float) -> float:
        hourly = self.core * size.cores + self.gib * size.gib + self.gpu * size.gpus
        return hourly * seconds / HOUR


class Cost(NamedTuple):
    """An attempt's cost. Each field is a kind, under which its amount is stored and counted."""

    used: float = 0
    idle: float = 0
    startup: float = 0
    failed: float = 0


class BilledUsage(NamedTuple):
    """A pod interval, in the terms that are priced."""

    since: float
    seconds: float
    held: Size
    """The larger of request and use. On a shared worker, the use."""
    used: Size
    rates: Rates


def read_size(asked: Resources) -> Size:
    return Size(asked.cores or 0, (asked.memory_bytes or 0) / GIB, asked.gpus or 0)


def find_rates(prices: Prices, node_labels: Mapping[str, str]) -> Rates:
    rates, factor = Rates(prices.core_hour, prices.gib_hour, prices.gpu_hour), 1.0
    for rule in prices.nodes:
        if all(k in node_labels and fnmatchcase(node_labels[k], v) for k, v in rule.labels.items()):
            own = (rule.core_hour, rule.gib_hour, rule.gpu_hour)
            rates = Rates(*(a if b is None else b for a, b in zip(rates, own, strict=True)))
            factor *= rule.factor
    return Rates(*(rate * factor for rate in rates))


def measure_interval(interval: PodInterval, prices: Prices, now: float) -> BilledUsage:
    """An interval that still lasts counts up to *now*. What was not measured is not idle."""
    since = now if interval.since is None else interval.since
    seconds = max((now if interval.until is None else interval.until) - since, 0)
    reserved = Size() if interval.role == "shared" else read_size(interval.reserved)
    used = Size(
        reserved.cores
        if interval.cpu_seconds is None or not seconds
        else interval.cpu_seconds / seconds,
        reserved.gib if interval.peak_memory_bytes is None else interval.peak_memory_bytes / GIB,
        reserved.gpus,
    )
    rates = find_rates(prices, interval.node_labels)
    return BilledUsage(since, seconds, used.at_least(reserved), used, rates)


def price_attempt(summary: Summary, prices: Prices) -> Cost:
    """Return the cost of an attempt that has ended, without its share of a worker's idle time."""
    used = startup = total = 0.0
    for interval in summary.intervals:
        billed = measure_interval(interval, prices, summary.ended_at or 0)
        starting = min(interval.startup_seconds, billed.seconds)
        total += billed.rates.price(billed.held, billed.seconds)
        startup += billed.rates.price(billed.held, starting)
        used += billed.rates.price(billed.used, billed.seconds - starting)
    if summary.state in ("failed", "stopped"):
        return Cost(failed=total)
    return Cost(used, max(total - startup - used, 0), startup)


def compose_cost_line(summary: Summary, prices: Prices) -> list[ClosingLine]:
    if summary.ended_at is None or not (total := sum(cost := price_attempt(summary, prices))):
        return []
    text = f"Estimated cost: {format_money(total, prices.currency, per='attempt')}"
    if any(interval.role == "shared" for interval in summary.intervals):
        text += ", without its share of the worker's idle time"
    elif not cost.failed:
        parts = (("used", cost.used), ("idle", cost.idle), ("start-up", cost.startup))
        text += "; " + ", ".join(f"{name} {part / total:.0%}" for name, part in parts)
    return [ClosingLine("cost", "info", f"{text}.", f"{total:.1e}")]
