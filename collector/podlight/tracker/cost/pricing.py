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


def measure_stay(stay: PodInterval, prices: Prices, now: float) -> BilledUsage:
    """An interval that still lasts counts up to *now*. What was not measured is not idle."""
    since = now if stay.since is None else stay.since
    seconds = max((now if stay.until is None else stay.until) - since, 0)
    reserved = Size() if stay.role == "shared" else read_size(stay.reserved)
    used = Size(
        reserved.cores if stay.cpu_seconds is None or not seconds else stay.cpu_seconds / seconds,
        reserved.gib if stay.peak_memory_bytes is None else stay.peak_memory_bytes / GIB,
        reserved.gpus,
    )
    rates = find_rates(prices, stay.node_labels)
    return BilledUsage(since, seconds, used.at_least(reserved), used, rates)


def time_startup(summary: Summary, stay: PodInterval, holding: BilledUsage) -> float:
    """How long the pod held its node before the task's own code ran in it."""
    if stay.role == "shared":
        return 0
    if stay.started_at is None:
        return holding.seconds
    ready_at = stay.started_at
    if stay.role == "executor":
        for phase in summary.timeline:
            if phase.name == "boot" and phase.end and phase.start <= ready_at + 1 < phase.end + 1:
                ready_at = phase.end
                break
    return min(max(ready_at - holding.since, 0), holding.seconds)


def price_attempt(summary: Summary, prices: Prices) -> Cost:
    """Return the cost of an attempt that has ended, without its share of a worker's idle time."""
    used = startup = total = 0.0
    for stay in summary.stays:
        holding = measure_stay(stay, prices, summary.ended_at or 0)
        starting = time_startup(summary, stay, holding)
        total += holding.rates.price(holding.held, holding.seconds)
        startup += holding.rates.price(holding.held, starting)
        used += holding.rates.price(holding.used, holding.seconds - starting)
    if summary.state in ("failed", "stopped"):
        return Cost(failed=total)
    return Cost(used, max(total - startup - used, 0), startup)


def compose_cost_line(summary: Summary, prices: Prices) -> list[ClosingLine]:
    if summary.ended_at is None or not (total := sum(cost := price_attempt(summary, prices))):
        return []
    text = f"Estimated cost: {format_money(total, prices.currency, per='attempt')}"
    if any(stay.role == "shared" for stay in summary.stays):
        text += ", without its share of the worker's idle time"
    elif not cost.failed:
        parts = (("used", cost.used), ("idle", cost.idle), ("start-up", cost.startup))
        text += "; " + ", ".join(f"{name} {part / total:.0%}" for name, part in parts)
    return [ClosingLine("cost", "info", f"{text}.", f"{total:.1e}")]
