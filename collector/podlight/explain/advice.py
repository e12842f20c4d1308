"""The advice as the API and `--json` give it, and the sentences in which people read it."""

import math
from collections import Counter
from typing import Literal, NamedTuple

import msgspec

from podlight.model.outcome import REPLICA_ROLES
from podlight.model.pod_roles import name_role
from podlight.model.units import (
    format_bytes,
    format_count,
    format_money,
    format_number,
    format_seconds,
)

Confidence = Literal["high", "medium", "low"]
NoAdviceReason = Literal["few_samples", "well_sized", "inactive", "no_own_pod"]

_NO_ADVICE: dict[NoAdviceReason, str] = {
    "few_samples": "too few samples",
    "well_sized": "requests and limits that fit",
    "inactive": "no recent attempt",
    "no_own_pod": "no pod of its own to size",
}


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    """A container's requests and limits. 0 means that one is not set."""

    request_millicores: int
    limit_millicores: int
    request_mib: int
    limit_mib: int


class Sizing(msgspec.Struct, frozen=True, kw_only=True):
    """Advice to change a task's requests or limits."""

    install: str
    dag_id: str
    task_id: str
    samples: int
    oom_kills: int
    peak_mib: int
    current: Sizes
    advised: Sizes
    weekly_saving: float
    """Below zero if the task needs more than it asks for."""
    snippet: str
    confidence: Confidence = "high"
    """Below `high`, there are fewer samples than `min_samples`, and no limit is lowered."""
    role: str = ""
    """If set, it is about the pods of this role that the task launches, and has no snippet."""

    @property
    def needs_memory(self) -> bool:
        current, advised = self.current, self.advised
        return 0 < current.limit_mib < advised.limit_mib or (
            self.oom_kills > 0 and current.request_mib < advised.request_mib
        )


class NoAdvice(msgspec.Struct, frozen=True, kw_only=True):
    """Why a task gets no advice on its size."""

    install: str
    dag_id: str
    task_id: str
    reason: NoAdviceReason
    samples: int = 0
    needed: int = 0


class PoolFigures(msgspec.Struct, frozen=True, kw_only=True):
    """What a queue's short tasks came to in a week, with or without warm workers."""

    pods: int
    start_seconds: float
    """The sum over all attempts of the time until the task's own code ran."""
    cost: float


class WarmPool(msgspec.Struct, frozen=True, kw_only=True):
    """A queue's short tasks as they ran, and as a model says they would on warm workers."""

    install: str
    queue: str
    tasks: list[tuple[str, str]]
    """The DAG and the id of each task to move."""
    attempts: int
    worker_slots: int
    worker_cores: float
    worker_gib: float
    recorded: PoolFigures
    model: PoolFigures
    weekly_saving: float


class Deferral(msgspec.Struct, frozen=True, kw_only=True):
    """Advice to defer a KubernetesPodOperator task whose launcher's pod only waits."""

    install: str
    dag_id: str
    task_id: str
    attempts: int
    waited_seconds: float
    weekly_saving: float


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    """All advice, each list with the greatest saving first. Savings overlap, and do not add up."""

    currency: str
    min_samples: int
    sizing: list[Sizing]
    warm_pools: list[WarmPool]
    deferrals: list[Deferral]
    no_advice: list[NoAdvice] = []


class Recommendation(NamedTuple):
    """One piece of advice in words."""

    install: str
    title: str
    weekly_saving: float
    details: list[str]
    snippet: str = ""
    needs_memory: bool = False
    """The task was OOM-killed or is close to its limit, so this matters whatever it costs."""
    task: tuple[str, str] | None = None
    """The DAG and the id of the task, if it is about one."""


def raise_limit(killed_at_mib: int) -> int:
    """The memory limit to advise after an OOM kill at this one."""
    return round_up_mib(killed_at_mib * 1.5)


def round_up_mib(mib: float) -> int:
    return _round_up(mib, 32, 1024)


def round_up_millicores(millicores: float) -> int:
    return _round_up(millicores, 50, 500)


def _round_up(amount: float, fine: int, coarse: int) -> int:
    step = coarse if amount > 8 * coarse else fine
    return max(math.ceil(round(amount / step, 4)), 1) * step


def format_memory(mib: int) -> str:
    """A Kubernetes quantity, such as `1536Mi`."""
    return f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi"


def format_cpu(millicores: int) -> str:
    """A Kubernetes quantity, such as `600m`."""
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def list_recommendations(advice: Advice, most_names: int | None = None) -> list[Recommendation]:
    """Tasks that need more memory come first, and then the greatest saving."""
    recommendations = [
        *map(_describe_sizing, sorted(advice.sizing, key=lambda one: -one.oom_kills)),
        *(_describe_pool(pool, advice.currency, most_names) for pool in advice.warm_pools),
        *map(_describe_deferral, advice.deferrals),
    ]
    return sorted(
        recommendations, key=lambda one: (0, 0) if one.needs_memory else (1, -one.weekly_saving)
    )


def shorten_advice(advice: Advice, most: int) -> Advice:
    """Keep the first *most* of each kind, in the order of `list_recommendations`."""
    urgent = [one for one in advice.sizing if one.needs_memory]
    urgent.sort(key=lambda one: -one.oom_kills)
    others = [one for one in advice.sizing if not one.needs_memory]
    return msgspec.structs.replace(
        advice,
        sizing=urgent[:most] + others[:most],
        warm_pools=advice.warm_pools[:most],
        deferrals=advice.deferrals[:most],
        no_advice=[],
    )


def describe_saving(amount: float, currency: str) -> str:
    """A clause, such as `saves 0.84 USD a week`."""
    if amount < 0:
        return f"costs {format_money(-amount, currency)} a week more"
    return f"saves {format_money(amount, currency)} a week" if amount else "costs no more"


def describe_no_advice(task: NoAdvice) -> str:
    """A clause, such as `18 of 20 samples`."""
    if task.reason == "few_samples":
        return f"{task.samples:,} of {format_count(task.needed, 'sample')}"
    return _NO_ADVICE[task.reason]


def count_no_advice(advice: Advice) -> str:
    """A sentence on how many tasks have no advice for each reason. Empty if all have some."""
    counts = Counter(task.reason for task in advice.no_advice).most_common()
    parts = [f"{format_count(count, 'task')} with {_NO_ADVICE[why]}" for why, count in counts]
    return f"No advice for {'; '.join(parts)}." if parts else ""


def _format_sizes(sizes: Sizes) -> tuple[str, ...]:
    return (
        format_cpu(sizes.request_millicores) if sizes.request_millicores else "none",
        *(format_memory(mib) if mib else "none" for mib in (sizes.request_mib, sizes.limit_mib)),
    )


def _describe_sizing(sizing: Sizing) -> Recommendation:
    current, advised = sizing.current, sizing.advised
    names = ("CPU request", "memory request", "memory limit")
    sizes = zip(names, _format_sizes(current), _format_sizes(advised), strict=True)
    changed = ", ".join(f"{name} {old} → {new}" for name, old, new in sizes if old != new)
    basis = f"From {format_count(sizing.samples, 'attempt')}"
    basis += f", with {format_count(sizing.oom_kills, 'OOM kill')}" if sizing.oom_kills else ""
    basis += f"; peak {format_bytes(sizing.peak_mib << 20)}" if sizing.peak_mib else ""
    details = [f"{changed[:1].upper()}{changed[1:]}.", f"{basis}. Confidence: {sizing.confidence}."]
    needs_memory = sizing.needs_memory
    task = f"{sizing.dag_id}.{sizing.task_id}"
    if sizing.role:
        task = f"the {name_role(sizing.role)}{'s' * (sizing.role in REPLICA_ROLES)} of {task}"
    title = f"Resize {task}"
    if needs_memory:
        title = (
            f"{title}, with more memory" if sizing.weekly_saving > 0 else f"Give {task} more memory"
        )
    ids = sizing.dag_id, sizing.task_id
    return Recommendation(
        sizing.install, title, sizing.weekly_saving, details, sizing.snippet, needs_memory, ids
    )


def _describe_pool(pool: WarmPool, currency: str, most_names: int | None) -> Recommendation:
    details = [
        f"{label}: {format_count(figures.pods, 'pod')}, "
        f"{format_seconds(figures.start_seconds / pool.attempts)} to start an attempt, "
        f"{format_money(figures.cost, currency)}."
        for label, figures in (("Recorded", pool.recorded), ("Model", pool.model))
    ]
    names = [f"{dag}.{task}" for dag, task in pool.tasks[:most_names]]
    more = f" and {rest:,} more" if (rest := len(pool.tasks) - len(names)) else ""
    verb = "Move" if pool.weekly_saving > 0 else "Tasks that would start sooner"
    details += [
        f"The model replays {format_count(pool.attempts, 'attempt')} on workers of "
        f"{format_count(pool.worker_slots, 'slot')}, {format_count(pool.worker_cores, 'core')} "
        f"and {format_number(pool.worker_gib)} GiB.",
        f"{verb}: {', '.join(names)}{more}.",
    ]
    title = f"Warm workers for queue {pool.queue or '(unknown)'} (a model)"
    return Recommendation(pool.install, title, pool.weekly_saving, details)


def _describe_deferral(deferral: Deferral) -> Recommendation:
    waited, count = format_seconds(deferral.waited_seconds), deferral.attempts
    detail = f"Its launcher's pod only waited: {waited} in {format_count(count, 'attempt')}."
    title = f"Defer {deferral.dag_id}.{deferral.task_id}"
    return Recommendation(
        deferral.install,
        title,
        deferral.weekly_saving,
        [detail],
        "deferrable=True,",
        task=(deferral.dag_id, deferral.task_id),
    )
