"""Loads the samples of recent attempts, and draws all three kinds of advice from them."""

from collections import defaultdict
from operator import attrgetter

import numpy as np
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.model.cause import OOM_KINDS
from podlight.tracker.advice.sample import number
from podlight.tracker.advice.samples import DTYPE, Samples, split_by_task
from podlight.tracker.advice.sizing import WEEK_SECONDS, size_task
from podlight.tracker.advice.types import Advice, Deferral
from podlight.tracker.advice.warm import can_move, model_pool
from podlight.tracker.schema import charges, days
from podlight.tracker.scope import Scope, Selection

MAX_SAMPLES = 1_000_000
"""Beyond this the oldest are left out, but none of the last week and no OOM kill."""
_LOOK_BACK_SECONDS = 4 * WEEK_SECONDS
_LEAST_WAIT_SECONDS = 60
_CHUNK = 500
"""Few enough rows not to set off the garbage collector, which would double the time to load."""
_BY_SAVING = attrgetter("weekly_saving")


def advise(connection: sa.Connection, settings: Settings, scope: Scope, until: float) -> Advice:
    """Sizes come from the four weeks before *until*, and everything else from the last of them."""
    tracker, since = settings.tracker, until - WEEK_SECONDS
    selection = Selection(connection, settings, scope)
    packed = _load_samples(connection, selection, until)
    named = sa.select(days.c.install, days.c.dag_id, days.c.task_id, days.c.queue).distinct()
    recent = days.c.day.between(until - _LOOK_BACK_SECONDS - 2 * 86400, until)
    names = connection.execute(named.where(recent, *selection.narrow(days))).all()
    tasks = {number(*name[:3]): (name[0], name[1], name[2]) for name in names}
    queues = {number(name[0], name[3]): name[3] for name in names}

    sizing, deferrals = [], []
    movable: defaultdict[int, dict[tuple[str, str, str], Samples]] = defaultdict(dict)
    for own in split_by_task(packed):
        latest, week = own.latest, own.where(own["arrived_at"] >= since)
        if not (len(week) and (name := tasks.get(latest.task))):
            continue
        if advised := size_task(name, own, since, tracker.min_samples):
            sizing.append(advised)
        if deferral := _weigh_deferral(name, week):
            deferrals.append(deferral)
        if latest.queue in queues and can_move(own, tracker.warm_workers):
            movable[latest.queue][name] = week
    pools = []
    for queue, members in movable.items():
        if len(joined := Samples.join(list(members.values()))) >= tracker.min_samples:
            install, moved = next(iter(members))[0], sorted(name[1:] for name in members)
            pools.append(model_pool(install, queues[queue], moved, joined, tracker.warm_workers))
    return Advice(
        currency=tracker.prices.currency,
        min_samples=tracker.min_samples,
        sizing=sorted(sizing, key=_BY_SAVING, reverse=True),
        warm_pools=sorted(pools, key=_BY_SAVING, reverse=True),
        deferrals=sorted(deferrals, key=_BY_SAVING, reverse=True),
    )


def _load_samples(connection: sa.Connection, selection: Selection, until: float) -> bytearray:
    packed, at, since = bytearray(), charges.c.at, until - WEEK_SECONDS
    select = sa.select(charges.c.sample).where(
        charges.c.sample.is_not(None), *selection.narrow(charges)
    )

    def load(some: "sa.Select[bytes]") -> None:
        for chunk in connection.scalars(some.execution_options(yield_per=_CHUNK)).partitions():
            packed.extend(b"".join(chunk))

    load(select.where(at >= since, at < until))
    older = select.where(at >= until - _LOOK_BACK_SECONDS, at < since).order_by(at.desc())
    oom = charges.c.cause.in_(OOM_KINDS)
    load(older.where(oom))
    load(older.where(~oom).limit(max(MAX_SAMPLES - len(packed) // DTYPE.itemsize, 0)))
    return packed


def _weigh_deferral(name: tuple[str, str, str], week: Samples) -> Deferral | None:
    """Only if the task still waits, and for long enough to be worth a second pod."""
    waited = week["launcher_seconds"]
    finished = waited[week["succeeded"]]
    if not len(finished) or not finished[-1] or waited.mean() < _LEAST_WAIT_SECONDS:
        return None
    return Deferral(
        install=name[0],
        dag_id=name[1],
        task_id=name[2],
        attempts=int(np.count_nonzero(waited)),
        waited_seconds=week.total("launcher_seconds"),
        weekly_saving=week.total("launcher_saving"),
    )
