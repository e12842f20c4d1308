"""Seeded workloads of several shapes, and how one week's sizing advice fares in the next."""

import math
import random
from typing import NamedTuple

from podlight.config.tracker import Prices
from podlight.explain.advice import Sizing
from podlight.explain.samples import split_by_task
from podlight.explain.sizing import size_task
from podlight.tracker.advice import take_sample
from podlight.tracker.cost.pricing import Size, find_rates
from tests.support.facts import NOON
from tests.tracker.seeding import WEEK, make_summary

# Each gives an attempt's peak memory, as a multiple of the task's usual, after some weeks.
SHAPES = {
    "steady": lambda rng, weeks: rng.gauss(1, 0.05),
    "lognormal": lambda rng, weeks: rng.lognormvariate(0, 0.4),
    "heavy tail": lambda rng, weeks: rng.paretovariate(4),
    "two modes": lambda rng, weeks: rng.gauss(1, 0.05) * (2.5 if rng.random() < 0.15 else 1),
    "busy day": lambda rng, weeks: rng.gauss(1, 0.1) * (2 if weeks % 1 < 1 / 7 else 1),
    "growing": lambda rng, weeks: rng.gauss(1, 0.05) * 1.4**weeks,
}


class Trial(NamedTuple):
    advised: int
    attempts: int
    killed: int
    saved: float
    """The share of the second week's cost."""


def try_advice(shape, tasks):
    """Each task runs 21, 42 or 168 times a week, and asks for a few times what it usually needs."""
    rng, rates = random.Random(shape), find_rates(Prices(), {})
    advised = attempts = killed = before = after = 0
    for task in range(tasks):
        runs, usual = (21, 42, 168)[task % 3], rng.uniform(0.3, 4)
        gib = 2 ** math.ceil(math.log2(usual * 5))
        needs = [
            Size(rng.uniform(0.3, 1), usual * SHAPES[shape](rng, n / runs)) for n in range(2 * runs)
        ]
        summaries = (
            make_summary(
                NOON + n / runs * WEEK,
                gib=gib,
                limit=gib,
                used_cores=need.cores,
                peak=min(need.gib, gib),
                cause="oom_killed" if need.gib > gib else None,
            )
            for n, need in enumerate(needs[:runs])
        )
        (samples,) = split_by_task(b"".join(take_sample(one, Prices()) for one in summaries))
        old = new = Size(2, gib)
        sizing = size_task(("airflow", "etl", "load"), samples, NOON + WEEK, 20)
        if isinstance(sizing, Sizing):
            sizes = sizing.advised
            new = Size(sizes.request_millicores / 1000, sizes.request_mib / 1024)
            advised, attempts = advised + 1, attempts + runs
            killed += sum(need.gib * 1024 > sizes.limit_mib for need in needs[runs:])
        before += sum(rates.price(need.at_least(old), 600) for need in needs[runs:])
        after += sum(rates.price(need.at_least(new), 600) for need in needs[runs:])
    return Trial(advised, attempts, killed, 1 - after / before)
