"""Works out charges: what an attempt, or an hour of a shared pod, adds to the stored cost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from podlight.config.tracker import Prices
from podlight.model.record import PodRecord
from podlight.model.resources import PodInterval, find_main_interval
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_count
from podlight.tracker.cost.pricing import (
    GIB,
    Size,
    find_rates,
    measure_interval,
    price_attempt,
    read_size,
)

UNKNOWN = "unknown"
SHARED = "shared worker"


class CostDimensions(NamedTuple):
    """What totals are kept by. One with a component is Airflow's own, and has no task.

    A Glue run's `queue` is `account/job`. If no task started it, its component is `AWS Glue`.
    """

    install: str
    dag_id: str = ""
    task_id: str = ""
    owner: str = ""
    queue: str = ""
    component: str = ""
    state: str = ""
    cause: str = ""
    size: str = ""
    capacity: str = ""
    version: str = ""


class Totals(NamedTuple):
    """The figures and the money of one charge, or of many added up."""

    attempts: float = 0
    retries: float = 0
    run_seconds: float = 0
    held_seconds: float = 0
    """For which it had any pod."""
    core_seconds: float = 0
    gib_seconds: float = 0
    log_bytes: float = 0
    amounts: Mapping[str, float] = {}
    """The money, by kind. Any name may be a kind, and one that is missing is 0."""

    @property
    def cost(self) -> float:
        return sum(self.amounts.values())


FIGURES = Totals._fields[:-1]


class Charge(NamedTuple):
    """What one attempt, or anything else that costs money, adds to the day of `at`."""

    at: float
    dimensions: CostDimensions
    totals: Totals
    sample: bytes | None = None
    """What advice needs to know of an attempt."""
    pod: str | None = None
    """The key of the shared pod whose hour this is a part of."""


def add_totals(many: Iterable[Totals]) -> Totals:
    *figures, parts = list(zip(*many, strict=True)) or [()]
    amounts: defaultdict[str, float] = defaultdict(float)
    for part in parts:
        for kind, amount in part.items():
            amounts[kind] += amount
    return Totals._make((*map(sum, figures), amounts)) if parts else Totals()


def find_dimensions(summary: Summary, interval: PodInterval | None) -> CostDimensions:
    """Return the attempt's dimensions, without its outcome."""
    return CostDimensions(
        summary.install,
        summary.attempt.dag_id,
        summary.attempt.task_id,
        summary.context.owner,
        summary.context.queue,
        size=_name_size(interval) if interval else UNKNOWN,
        capacity=name_capacity(interval.node_labels) if interval else UNKNOWN,
        version=summary.context.airflow_version or UNKNOWN,
    )


def charge_attempt(summary: Summary, prices: Prices, sample: bytes | None) -> Charge:
    assert summary.ended_at is not None
    billed = [measure_interval(one, prices, summary.ended_at) for one in summary.intervals]
    held = reached = 0.0
    for one, interval in sorted(zip(billed, summary.intervals, strict=True), key=lambda x: x[0]):
        if interval.count > 1:
            held += one.seconds  # A sum of intervals has no place in time.
        else:
            held += max(one.since + one.seconds - max(one.since, reached), 0)
            reached = max(reached, one.since + one.seconds)
    cause = summary.cause.kind if summary.cause else ""
    dimensions = find_dimensions(summary, find_main_interval(summary.intervals, ""))
    totals = Totals(
        1,
        float(summary.attempt.try_number > 1),
        summary.duration or 0,
        held,
        sum(one.held.cores * one.seconds for one in billed),
        sum(one.held.gib * one.seconds for one in billed),
        summary.log.size_bytes,
        {kind: one for kind, one in price_attempt(summary, prices)._asdict().items() if one},
    )
    dimensions = dimensions._replace(state=summary.state, cause=cause)
    return Charge(summary.ended_at, dimensions, totals, sample)


def _name_size(interval: PodInterval) -> str:
    if interval.role == "shared":
        return SHARED
    cores, memory, gpus = (
        interval.reserved.cores,
        interval.reserved.memory_bytes,
        interval.reserved.gpus,
    )
    parts = (
        cores and format_count(cores, "core"),
        memory and format_bytes(memory),
        gpus and format_count(gpus, "GPU"),
    )
    return ", ".join(part for part in parts if part) or "no requests"


def name_capacity(node_labels: Mapping[str, str]) -> str:
    """Read the labels of Karpenter, EKS, GKE and AKS. The last two label only spot nodes."""
    if node_labels.get("cloud.google.com/gke-spot") == "true":
        return "spot"
    for label in (
        "karpenter.sh/capacity-type",
        "eks.amazonaws.com/capacityType",
        "kubernetes.azure.com/scalesetpriority",
    ):
        if word := node_labels.get(label, "").lower().replace("_", "-"):
            return "on-demand" if word == "regular" else word
    return "on-demand" if node_labels else UNKNOWN


class SharedPodInterval(NamedTuple):
    """An attempt's time on a shared pod, and what it used on average."""

    dimensions: CostDimensions
    since: float
    until: float
    cores: float
    gib: float


def find_placement(pod: PodRecord) -> float:
    return (pod.state and pod.state.scheduled_at) or pod.created_at


def divide_cost(
    pod: PodRecord,
    since: float,
    until: float,
    intervals: Iterable[SharedPodInterval],
    prices: Prices,
) -> dict[CostDimensions, Totals]:
    """Divide the cost of one of Airflow's own pods, less what its attempts are charged for.

    A worker's goes to the tasks that it ran, by their time. Any other pod's stays its own.
    """
    assert pod.state
    seconds = until - since
    times: defaultdict[CostDimensions, float] = defaultdict(float)
    cores = gib = 0.0
    for interval in intervals:
        if (overlap := min(interval.until, until) - max(interval.since, since)) > 0:
            times[interval.dimensions] += overlap
            cores += interval.cores * overlap / seconds
            gib += interval.gib * overlap / seconds

    reserved, claimed = read_size(pod.state.reserved), Size(cores, gib)
    used = _measure_use(pod, reserved).at_least(claimed)
    rates = find_rates(prices, pod.node_labels)
    whole = rates.price(used.at_least(reserved), seconds)
    if not (rest := whole - rates.price(claimed, seconds)) > 0:
        return {}
    if times and pod.state.component == "worker":
        total = sum(times.values())
        return {
            dimensions: Totals(amounts={"idle": rest * time / total})
            for dimensions, time in times.items()
        }
    idle = whole - rates.price(used, seconds)
    own = CostDimensions(
        pod.install, component=pod.state.component, capacity=name_capacity(pod.node_labels)
    )
    return {own: Totals(amounts={"used": rest - idle, "idle": idle})}


def _measure_use(pod: PodRecord, reserved: Size) -> Size:
    """Return its mean CPU and its peak memory. What was not measured counts as requested."""
    if not (usage := pod.usage):
        return reserved
    age = min(pod.usage_at, pod.ended_at or pod.usage_at) - find_placement(pod)
    peak = usage.peak_anon_bytes
    return Size(
        reserved.cores if usage.cpu_seconds is None or age <= 0 else usage.cpu_seconds / age,
        reserved.gib if peak is None else peak / GIB,
        reserved.gpus,
    )
