"""Divides the cost of one of Airflow's own pods, so that the parts add up to the whole.

An attempt on a shared pod is charged for its own use as it ends. What is divided here is the rest.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from podlight.config.tracker import Prices
from podlight.model.outcome import find_creation
from podlight.model.record import PodRecord
from podlight.tracker.cost.charges import CostDimensions, Totals, name_capacity
from podlight.tracker.cost.pricing import GIB, Size, find_rates, read_size


class SharedPodInterval(NamedTuple):
    """An attempt's stay on a shared pod, and what it used on average."""

    heading: CostDimensions
    since: float
    until: float
    cores: float
    gib: float


def find_placement(pod: PodRecord) -> float:
    return (pod.state and pod.state.scheduled_at) or find_creation(pod)


def divide_cost(
    pod: PodRecord, since: float, until: float, visits: Iterable[SharedPodInterval], prices: Prices
) -> dict[CostDimensions, Totals]:
    """A worker's rest goes to the tasks that it ran, by their time. Any other is its own line."""
    assert pod.state
    seconds = until - since
    times: defaultdict[CostDimensions, float] = defaultdict(float)
    cores = gib = 0.0
    for visit in visits:
        if (overlap := min(visit.until, until) - max(visit.since, since)) > 0:
            times[visit.heading] += overlap
            cores += visit.cores * overlap / seconds
            gib += visit.gib * overlap / seconds

    reserved, claimed = read_size(pod.state.reserved), Size(cores, gib)
    used = _measure_use(pod, reserved).at_least(claimed)
    rates = find_rates(prices, pod.node_labels)
    whole = rates.price(used.at_least(reserved), seconds)
    if not (rest := whole - rates.price(claimed, seconds)) > 0:
        return {}
    if times and pod.state.component == "worker":
        total = sum(times.values())
        return {heading: Totals(idle=rest * time / total) for heading, time in times.items()}
    idle = whole - rates.price(used, seconds)
    own = CostDimensions(
        pod.install, component=pod.state.component, capacity=name_capacity(pod.node_labels)
    )
    return {own: Totals(used=rest - idle, idle=idle)}


def _measure_use(pod: PodRecord, reserved: Size) -> Size:
    """Its mean CPU so far, and its peak memory. What was not measured counts as requested."""
    if not (usage := pod.usage):
        return reserved
    age = min(pod.usage_at, pod.ended_at or pod.usage_at) - find_placement(pod)
    peak = usage.peak_anon_bytes
    return Size(
        reserved.cores if usage.cpu_seconds is None or age <= 0 else usage.cpu_seconds / age,
        reserved.gib if peak is None else peak / GIB,
        reserved.gpus,
    )
