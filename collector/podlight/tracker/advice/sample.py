"""What advice needs to know of an attempt, packed so that a million of them load as one array."""

import math
import struct
from typing import NamedTuple

from podlight.config.tracker import Prices
from podlight.model.cause import OOM_KINDS
from podlight.model.resources import PodInterval, find_principal
from podlight.model.summary import Summary
from podlight.tracker.cost.pricing import GIB, measure_stay, price_attempt, time_startup
from podlight.tracker.storage import hash_key

_THROTTLED = 0.25
_QUIET_CORES = 0.1
_STARTING = ("unscheduled", "pull_and_init", "boot")


class Sample(NamedTuple):
    """Stored by position, so a change needs a migration. Sizes are the working container's."""

    task: int
    queue: int
    arrived_at: float
    """When its first pod was asked for."""
    operator: bool = False
    """The work was done in a KubernetesPodOperator's pod."""
    alone: bool = False
    """It had one executor's pod, and no other."""
    succeeded: bool = False
    oom: bool = False
    throttled: bool = False
    start_seconds: float = 0
    run_seconds: float = 0
    held_seconds: float = 0
    cores: float = math.nan
    """Its mean since its container started. This and the next are NaN if not measured."""
    peak_gib: float = math.nan
    request_cores: float = 0
    request_gib: float = 0
    limit_cores: float = 0
    limit_gib: float = 0
    gpus: float = 0
    core_rate: float = 0
    gib_rate: float = 0
    cost: float = 0
    launcher_seconds: float = 0
    """For how long a launcher's pod did nothing but wait for the operator's."""
    launcher_saving: float = 0


CODES = "qqd?????" + "f" * 15
pack_sample = struct.Struct(f"<{CODES}").pack


def number(*names: str) -> int:
    """Stands for an install's task or queue in a sample."""
    return int.from_bytes(hash_key(*names)[:8], signed=True)


def take_sample(summary: Summary, prices: Prices) -> bytes | None:
    """None unless the work was done in a pod of the attempt's own."""
    stay, now = find_principal(summary.stays, ""), summary.ended_at or 0
    if not stay or stay.role == "shared" or stay.started_at is None:
        return None
    holding, phases = measure_stay(stay, prices, now), summary.phase_seconds()
    lifetime = max(holding.since + holding.seconds - stay.started_at, 1)
    waited, saving = _time_launcher(summary, stay, prices)
    peak = stay.peak_memory_bytes
    sample = Sample(
        number(summary.install, summary.attempt.dag_id, summary.attempt.task_id),
        number(summary.install, summary.context.queue),
        next((phase.start for phase in summary.timeline if phase.name in _STARTING), holding.since),
        operator=stay.role == "operator",
        alone=len(summary.stays) == 1 and stay.role == "executor",
        succeeded=summary.state == "success",
        oom=summary.cause is not None and summary.cause.kind in OOM_KINDS,
        throttled=(summary.used.throttled_ratio or 0) >= _THROTTLED,
        start_seconds=sum(seconds for name, seconds in phases.items() if name in _STARTING),
        run_seconds=phases.get("execution", 0),
        held_seconds=holding.seconds,
        cores=math.nan if stay.cpu_seconds is None else stay.cpu_seconds / lifetime,
        peak_gib=peak / GIB if peak else math.nan,
        request_cores=stay.requests.cores or 0,
        request_gib=(stay.requests.memory_bytes or 0) / GIB,
        limit_cores=stay.limits.cores or 0,
        limit_gib=(stay.limits.memory_bytes or 0) / GIB,
        gpus=holding.held.gpus,
        core_rate=holding.rates.core,
        gib_rate=holding.rates.gib,
        cost=sum(price_attempt(summary, prices)),
        launcher_seconds=waited,
        launcher_saving=saving,
    )
    return pack_sample(*sample)


def _time_launcher(summary: Summary, child: PodInterval, prices: Prices) -> tuple[float, float]:
    """Deferring frees the launcher's pod while the child runs, and starts one more at the end."""
    launchers = [stay for stay in summary.stays if stay.role == "executor"]
    if child.role != "operator" or len(launchers) != 1 or "deferred" in summary.phase_seconds():
        return 0, 0
    own, other = (measure_stay(one, prices, summary.ended_at or 0) for one in (*launchers, child))
    starting = time_startup(summary, launchers[0], own)
    end = min(own.since + own.seconds, other.since + other.seconds)
    waited = end - max(own.since + starting, other.since)
    if waited <= starting or (launchers[0].cpu_seconds or 0) > starting + _QUIET_CORES * waited:
        return 0, 0
    return waited, own.rates.price(own.held, waited - starting)
