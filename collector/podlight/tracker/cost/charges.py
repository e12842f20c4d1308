"""A charge: what an attempt, or an hour of a shared pod, adds to the books."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from podlight.config.tracker import Prices
from podlight.model.resources import PodInterval, find_principal
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_count
from podlight.tracker.cost.pricing import measure_stay, price_attempt

UNKNOWN = "unknown"
SHARED = "shared worker"


class CostDimensions(NamedTuple):
    """What totals are kept by. One with a component is Airflow's own, and has no task."""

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
    attempts: float = 0
    retries: float = 0
    run_seconds: float = 0
    held_seconds: float = 0
    """For which it had any pod."""
    core_seconds: float = 0
    gib_seconds: float = 0
    log_bytes: float = 0
    used: float = 0
    idle: float = 0
    startup: float = 0
    failed: float = 0

    @property
    def cost(self) -> float:
        return self.used + self.idle + self.startup + self.failed


class Charge(NamedTuple):
    at: float
    heading: CostDimensions
    totals: Totals
    sample: bytes | None = None
    """What advice needs to know of an attempt."""
    pod: str | None = None
    """The key of the shared pod whose hour this is a part of."""


def add_totals(many: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(*many, strict=True)))


def head_attempt(summary: Summary, stay: PodInterval | None) -> CostDimensions:
    """Without its outcome."""
    return CostDimensions(
        summary.install,
        summary.attempt.dag_id,
        summary.attempt.task_id,
        summary.context.owner,
        summary.context.queue,
        size=_name_size(stay) if stay else UNKNOWN,
        capacity=name_capacity(stay.node_labels) if stay else UNKNOWN,
        version=summary.context.airflow_version or UNKNOWN,
    )


def charge_attempt(summary: Summary, prices: Prices, sample: bytes | None) -> Charge:
    assert summary.ended_at is not None
    holdings = [measure_stay(stay, prices, summary.ended_at) for stay in summary.stays]
    held = reached = 0.0
    for one in sorted(holdings):
        held += max(one.since + one.seconds - max(one.since, reached), 0)
        reached = max(reached, one.since + one.seconds)
    cause = summary.cause.kind if summary.cause else ""
    heading = head_attempt(summary, find_principal(summary.stays, ""))
    totals = Totals(
        1,
        float(summary.attempt.try_number > 1),
        summary.duration or 0,
        held,
        sum(one.held.cores * one.seconds for one in holdings),
        sum(one.held.gib * one.seconds for one in holdings),
        summary.log.size_bytes,
        *price_attempt(summary, prices),
    )
    heading = heading._replace(state=summary.state, cause=cause)
    return Charge(summary.ended_at, heading, totals, sample)


def _name_size(stay: PodInterval) -> str:
    if stay.role == "shared":
        return SHARED
    cores, memory, gpus = stay.reserved.cores, stay.reserved.memory_bytes, stay.reserved.gpus
    parts = (
        cores and format_count(cores, "core"),
        memory and format_bytes(memory),
        gpus and format_count(gpus, "GPU"),
    )
    return ", ".join(part for part in parts if part) or "no requests"


def name_capacity(node_labels: Mapping[str, str]) -> str:
    """By the labels of Karpenter, EKS, GKE and AKS. The last two label only spot nodes."""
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
