"""Takes a sample of each attempt for the ledger, and loads the samples to draw advice from them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from operator import attrgetter

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.config.tracker import Prices
from podlight.explain.advice import Advice, NoAdvice, Sizing, WarmPool
from podlight.explain.samples import DTYPE, AttemptSample, Samples, pack_sample, split_by_task
from podlight.explain.sizing import WEEK_SECONDS, advise_deferral, size_task
from podlight.explain.warm_workers import can_move, model_pool
from podlight.ledger.retention import read_horizon
from podlight.ledger.schema import attempts
from podlight.model.cause import OOM_KINDS
from podlight.model.facts.pod import LAUNCH_ROLES
from podlight.model.pod_roles import RoleTotals
from podlight.model.resources import PodInterval, find_main_interval
from podlight.model.summary import Summary
from podlight.tracker.cost.charges import SHARED, UNKNOWN
from podlight.tracker.cost.pricing import GIB, find_rates, measure_interval, price_attempt
from podlight.tracker.schema import charges, days
from podlight.tracker.scope import Scope, Selection
from podlight.tracker.storage import hash_key

MAX_SAMPLES = 1_000_000
"""Beyond this the oldest are left out, but none of the last week and no OOM kill."""
_ACTIVE_SECONDS = 6 * WEEK_SECONDS
"""A task with no attempt in this time is no longer mentioned."""
_MOVED_SECONDS = 13 * WEEK_SECONDS
"""A move to warm workers that is older is no longer compared with its advice."""
_LONG_ATTEMPT_SECONDS = 86400
"""An attempt is deleted by the time of its start, and its charge is dated by its end."""
_THROTTLED = 0.25
_QUIET_CORES = 0.1
_STARTING = ("unscheduled", "pull_and_init", "boot")
_CHUNK = 500
"""Few enough rows not to set off the garbage collector, which would double the time to load."""
_BY_SAVING = attrgetter("weekly_saving")


def _hash_names(*names: str) -> int:
    """The number that stands for an install's task or queue in a sample."""
    return int.from_bytes(hash_key(*names)[:8], signed=True)


def take_sample(summary: Summary, prices: Prices) -> bytes | None:
    """The packed samples of the attempt's own pod and of each role that it launched, if any."""
    roles = [_sample_role(summary, one, prices) for one in summary.roles if _is_sized(one.role)]
    return b"".join(filter(None, (_sample_own_pod(summary, prices), *roles))) or None


def _is_sized(role: str) -> bool:
    """The pods of a KubernetesJobOperator are sized as the task's own are, by its arguments."""
    return role not in ("", "job")


def _sample_role(summary: Summary, totals: RoleTotals, prices: Prices) -> bytes | None:
    interval = next(one for one in reversed(summary.intervals) if one.launch_role == totals.role)
    if totals.running or not totals.pod_seconds:
        return None
    rates, cpu = find_rates(prices, interval.node_labels), totals.cpu_seconds
    attempt, peak = summary.attempt, totals.peak_memory_bytes
    sample = AttemptSample(
        _hash_names(summary.install, attempt.dag_id, attempt.task_id, totals.role),
        _hash_names(summary.install, summary.context.queue),
        summary.began_at,
        operator=True,
        succeeded=summary.state == "success",
        oom=any(one.cause.kind == "oom_killed" for one in totals.failures),
        held_seconds=totals.pod_seconds,
        cores=math.nan if cpu is None else cpu / totals.pod_seconds,
        peak_gib=peak / GIB if peak else math.nan,
        request_cores=totals.requests.cores or 0,
        request_gib=(totals.requests.memory_bytes or 0) / GIB,
        limit_cores=totals.limits.cores or 0,
        limit_gib=(totals.limits.memory_bytes or 0) / GIB,
        core_rate=rates.core,
        gib_rate=rates.gib,
    )
    return pack_sample(*sample)


def _sample_own_pod(summary: Summary, prices: Prices) -> bytes | None:
    own = [one for one in summary.intervals if not _is_sized(one.launch_role)]
    interval, now = find_main_interval(own, ""), summary.ended_at or 0
    if not interval or interval.role == "shared" or interval.started_at is None:
        return None
    billed, phases = measure_interval(interval, prices, now), summary.phase_seconds()
    lifetime = max(billed.since + billed.seconds - interval.started_at, 1)
    waited, saving = _time_launcher(summary, interval, prices)
    peak, cause = interval.peak_memory_bytes, summary.cause
    sample = AttemptSample(
        _hash_names(summary.install, summary.attempt.dag_id, summary.attempt.task_id),
        _hash_names(summary.install, summary.context.queue),
        next((phase.start for phase in summary.timeline if phase.name in _STARTING), billed.since),
        operator=interval.role == "operator",
        alone=len(summary.intervals) == 1 and interval.role == "executor",
        succeeded=summary.state == "success",
        oom=cause is not None and cause.kind in OOM_KINDS and not _is_sized(cause.role),
        throttled=(summary.used.throttled_ratio or 0) >= _THROTTLED,
        start_seconds=sum(seconds for name, seconds in phases.items() if name in _STARTING),
        run_seconds=phases.get("execution", 0),
        held_seconds=billed.seconds,
        cores=math.nan if interval.cpu_seconds is None else interval.cpu_seconds / lifetime,
        peak_gib=peak / GIB if peak else math.nan,
        request_cores=interval.requests.cores or 0,
        request_gib=(interval.requests.memory_bytes or 0) / GIB,
        limit_cores=interval.limits.cores or 0,
        limit_gib=(interval.limits.memory_bytes or 0) / GIB,
        gpus=billed.held.gpus,
        core_rate=billed.rates.core,
        gib_rate=billed.rates.gib,
        cost=sum(price_attempt(summary, prices)),
        launcher_seconds=waited,
        launcher_saving=saving,
    )
    return pack_sample(*sample)


def _time_launcher(summary: Summary, child: PodInterval, prices: Prices) -> tuple[float, float]:
    """Deferring frees the launcher's pod while the child runs, and starts one more at the end."""
    launchers = [interval for interval in summary.intervals if interval.role == "executor"]
    if child.role != "operator" or len(launchers) != 1 or "deferred" in summary.phase_seconds():
        return 0, 0
    own, other = (
        measure_interval(one, prices, summary.ended_at or 0) for one in (*launchers, child)
    )
    starting = launchers[0].startup_seconds
    end = min(own.since + own.seconds, other.since + other.seconds)
    waited = end - max(own.since + starting, other.since)
    if waited <= starting or (launchers[0].cpu_seconds or 0) > starting + _QUIET_CORES * waited:
        return 0, 0
    return waited, own.rates.price(own.held, waited - starting)


def advise(connection: sa.Connection, settings: Settings, scope: Scope, until: float) -> Advice:
    """The advice as it stands at *until*. All but sizes comes from the week before that."""
    tracker, selection = settings.tracker, Selection(connection, settings, scope)
    packed = _load_samples(connection, selection, until)
    named = sa.select(days.c.install, days.c.dag_id, days.c.task_id, days.c.queue).distinct()
    recent = days.c.day.between(until - _ACTIVE_SECONDS, until), days.c.task_id != ""
    names = connection.execute(named.where(*recent, *selection.narrow(days))).all()
    tasks = {_hash_names(*name[:3]): (name[0], name[1], name[2]) for name in names}
    queues = {_hash_names(name[0], name[3]): name[3] for name in names}

    sized: dict[tuple[str, str, str], Sizing | NoAdvice] = {
        name: NoAdvice(install=name[0], dag_id=name[1], task_id=name[2], reason="no_own_pod")
        for name in sorted(tasks.values())
    }
    deferrals, of_roles = [], {}
    movable: defaultdict[int, dict[tuple[str, str, str], Samples]] = defaultdict(dict)
    for own in split_by_task(packed):
        latest, week = own.latest, own.where(own["arrived_at"] >= until - WEEK_SECONDS)
        if not (name := tasks.get(latest.task)):
            if latest.operator:
                of_roles[latest.task] = own
            continue
        sized[name] = size_task(name, own, until, tracker.min_samples)
        if deferral := advise_deferral(name, week):
            deferrals.append(deferral)
        if len(week) and latest.queue in queues and can_move(own, tracker.warm_workers):
            movable[latest.queue][name] = week
    pools = []
    for queue, members in movable.items():
        if len(joined := Samples.join(list(members.values()))) >= tracker.min_samples:
            install, moved = next(iter(members))[0], sorted(name[1:] for name in members)
            pools.append(model_pool(install, queues[queue], moved, joined, tracker.warm_workers))
    sizing = [one for one in sized.values() if isinstance(one, Sizing)]
    for name, role in product(tasks.values(), LAUNCH_ROLES) if of_roles else ():
        if samples := of_roles.get(_hash_names(*name, role)):
            advice = size_task(name, samples, until, tracker.min_samples)
            if isinstance(advice, Sizing):
                sizing.append(replace(advice, role=role, snippet=""))
    return Advice(
        currency=tracker.prices.currency,
        min_samples=tracker.min_samples,
        sizing=sorted(sizing, key=_BY_SAVING, reverse=True),
        warm_pools=sorted(filter(None, pools), key=_BY_SAVING, reverse=True),
        deferrals=sorted(deferrals, key=_BY_SAVING, reverse=True),
        no_advice=[one for one in sized.values() if isinstance(one, NoAdvice)],
    )


def recall_pools(
    connection: sa.Connection,
    settings: Settings,
    install: str,
    queues: Mapping[tuple[str, str], str],
    until: float,
) -> Iterator[WarmPool]:
    """Yield the advice that tasks had in their last week in pods of their own, for each queue.

    *queues* has the queue on which each task now runs, by its DAG and id.
    """
    had_pods = days.c.install == install, days.c.size.not_in((SHARED, UNKNOWN, ""))
    task = days.c.dag_id, days.c.task_id
    latest = sa.select(*task, sa.func.max(days.c.day)).group_by(*task)
    recent = days.c.day.between(until - _MOVED_SECONDS, until)
    moved: defaultdict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for dag_id, task_id, day in connection.execute(latest.where(recent, *had_pods)):
        if (dag_id, task_id) in queues:
            moved[queues[dag_id, task_id]][dag_id, task_id] = day
    pool = settings.tracker.warm_workers
    for queue, last_days in sorted(moved.items()):
        names = {_hash_names(install, *name): name for name in last_days}
        select = sa.select(charges.c.sample).where(
            charges.c.at >= min(last_days.values()) - WEEK_SECONDS,
            charges.c.at < min(max(last_days.values()) + 2 * 86400, until),
            charges.c.install == install,
            charges.c.sample.is_not(None),
        )
        weeks = {
            name: own.where(own["arrived_at"] >= own.latest.arrived_at - WEEK_SECONDS)
            for own in split_by_task(b"".join(connection.scalars(select)))
            if (name := names.get(own.latest.task)) and can_move(own, pool)
        }
        if sum(map(len, weeks.values())) >= settings.tracker.min_samples:
            joined = Samples.join(list(weeks.values()))
            if advice := model_pool(install, queue, sorted(weeks), joined, pool):
                yield advice


def _load_samples(connection: sa.Connection, selection: Selection, until: float) -> bytearray:
    packed, since = bytearray(), until - WEEK_SECONDS
    at: sa.ColumnElement[float] = charges.c.at
    select = sa.select(charges.c.sample).where(
        charges.c.sample.is_not(None), *selection.narrow(charges)
    )
    if selection.has_few_dags:
        # Charges have no index by DAG. Attempts have, and only old charges outlast theirs.
        kept = sa.select(attempts.c.key).where(*selection.narrow(attempts, "dag_id", "task_id"))
        is_old = at <= read_horizon(connection) + _LONG_ATTEMPT_SECONDS
        old = sa.select(charges.c.key).where(is_old, *selection.narrow(charges))
        select = select.where(charges.c.key.in_(sa.union_all(kept, old.correlate(None))))
        at += 0  # So that the index by time is not used for the rest.

    def load(some: "sa.Select[bytes]") -> None:
        for chunk in connection.scalars(some.execution_options(yield_per=_CHUNK)).partitions():
            packed.extend(b"".join(chunk))

    load(select.where(at >= since, at < until))
    older = select.where(at < since).order_by(at.desc())
    oom = charges.c.cause.in_(OOM_KINDS)
    load(older.where(oom))
    load(older.where(~oom).limit(max(MAX_SAMPLES - len(packed) // DTYPE.itemsize, 0)))
    return packed
