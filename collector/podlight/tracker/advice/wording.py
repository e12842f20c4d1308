"""The advice in words, for a terminal and for the report."""

from typing import NamedTuple

from podlight.model.units import format_bytes, format_count, format_number, format_seconds
from podlight.tracker.advice.types import Advice, Deferral, Sizes, Sizing, WarmPool
from podlight.tracker.cost.pricing import format_amount


class Tip(NamedTuple):
    weekly_saving: float
    install: str
    title: str
    details: list[str]
    snippet: str = ""


def format_memory(mib: int) -> str:
    return f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi"


def format_cpu(millicores: int) -> str:
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def list_tips(advice: Advice, most_names: int | None = None) -> list[Tip]:
    """The greatest saving first."""
    tips = [
        *map(_word_sizing, advice.sizing),
        *(_word_pool(pool, advice.currency, most_names) for pool in advice.warm_pools),
        *map(_word_deferral, advice.deferrals),
    ]
    return sorted(tips, key=lambda tip: -tip.weekly_saving)


def describe_saving(amount: float, currency: str) -> str:
    if amount < 0:
        return f"costs {format_amount(-amount)} {currency} a week more"
    return f"saves {format_amount(amount)} {currency} a week"


def _describe_sizes(sizes: Sizes) -> tuple[str, ...]:
    return (
        format_cpu(sizes.request_millicores) if sizes.request_millicores else "none",
        *(format_memory(mib) if mib else "none" for mib in (sizes.request_mib, sizes.limit_mib)),
    )


def _word_sizing(sizing: Sizing) -> Tip:
    names = ("CPU request", "memory request", "memory limit")
    sizes = zip(names, *map(_describe_sizes, (sizing.current, sizing.advised)), strict=True)
    changes = [f"{name} {old} → {new}" for name, old, new in sizes if old != new]
    kills = f", with {format_count(sizing.oom_kills, 'OOM kill')}" if sizing.oom_kills else ""
    peak = format_bytes(sizing.peak_mib << 20)
    basis = f"From {format_count(sizing.samples, 'attempt')}{kills}; peak {peak}."
    changed = ", ".join(changes)
    details = [f"{changed[:1].upper()}{changed[1:]}.", basis]
    title = f"Resize {sizing.dag_id}.{sizing.task_id}"
    return Tip(sizing.weekly_saving, sizing.install, title, details, sizing.snippet)


def _word_pool(pool: WarmPool, currency: str, most_names: int | None) -> Tip:
    details = [
        f"{label}: {format_count(outcome.pods, 'pod')}, "
        f"{format_seconds(outcome.start_seconds / pool.attempts)} to start an attempt, "
        f"{format_amount(outcome.cost)} {currency}."
        for label, outcome in (("Recorded", pool.recorded), ("Model", pool.model))
    ]
    names = [f"{dag}.{task}" for dag, task in pool.tasks[:most_names]]
    more = f" and {rest:,} more" if (rest := len(pool.tasks) - len(names)) else ""
    verdict = "Move" if pool.weekly_saving > 0 else "Tasks that would fit"
    details += [
        f"The model replays {format_count(pool.attempts, 'attempt')} on workers of "
        f"{format_count(pool.worker_slots, 'slot')}, {format_count(pool.worker_cores, 'core')} "
        f"and {format_number(pool.worker_gib)} GiB.",
        f"{verdict}: {', '.join(names)}{more}.",
    ]
    title = f"Warm workers for queue {pool.queue or '(unknown)'} (a model)"
    return Tip(pool.weekly_saving, pool.install, title, details)


def _word_deferral(deferral: Deferral) -> Tip:
    waited, count = format_seconds(deferral.waited_seconds), deferral.attempts
    detail = f"Its launcher's pod only waited: {waited} in {format_count(count, 'attempt')}."
    title = f"Defer {deferral.dag_id}.{deferral.task_id}"
    return Tip(deferral.weekly_saving, deferral.install, title, [detail], "deferrable=True,")
