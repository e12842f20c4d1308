"""Made-up attempts, put straight into the cost tables: whole weeks of facts would take too long."""

import math
import random

from podlight.ledger.records import Change, make_key
from podlight.model.attempt import AttemptId
from podlight.model.cause import Cause
from podlight.model.completeness import LogStatus
from podlight.model.evaluation import Progress
from podlight.model.facts.pod import PodRef, Resources
from podlight.model.resources import PodInterval
from podlight.model.summary import Context, Summary
from podlight.model.timeline import Phase
from podlight.tracker.cost.charges import Charge, CostDimensions, Totals
from podlight.tracker.cost.store import CostStore
from podlight.tracker.storage import hash_key

GIB = 1 << 30
HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
SPOT = {"karpenter.sh/capacity-type": "spot"}
ON_DEMAND = {"karpenter.sh/capacity-type": "on-demand"}


def make_summary(
    at,
    task="load",
    *,
    dag="etl",
    install="airflow",
    seconds=600,
    startup=20,
    cores=2,
    gib=4,
    limit=4,
    used_cores=0.5,
    peak=1.0,
    cause=None,
    try_number=1,
    child=False,
    node=ON_DEMAND,
    log_bytes=1000,
    **context,
):
    """An attempt whose pod is made at *at*. With *child*, that pod launches one of this size."""
    began, end = at + startup, at + startup + seconds

    def make_interval(role, since, cores, gib, limit, used_cores, peak):
        size = Resources(cores, round(gib * GIB))
        return PodInterval(
            pod=PodRef(install, role, f"{role}-{at}", "node"),
            role=role,
            since=since,
            until=end,
            started_at=since,
            startup_seconds=began - since,
            node_labels=node,
            requests=size,
            limits=Resources(None, round(limit * GIB) or None),
            reserved=size,
            cpu_seconds=used_cores * (end - since),
            peak_memory_bytes=round(peak * GIB),
        )

    work = (cores, gib, limit, used_cores, peak)
    intervals = (make_interval("executor", at, *work),)
    if child:
        intervals = (
            make_interval("executor", at, 1, 1, 1, 0.01, 0.3),
            make_interval("operator", began, *work),
        )
    return Summary(
        install=install,
        attempt=AttemptId(dag, task, f"run-{at}", -1, try_number),
        state="failed" if cause else "success",
        cause=Cause(cause, cause) if cause else None,
        began_at=at,
        started_at=began,
        ended_at=end,
        timeline=(Phase("boot", at, began), Phase("execution", began, end)),
        log=LogStatus("complete", 10, log_bytes),
        context=Context(**{"queue": "default", "airflow_version": "3.4.1", **context}),
        intervals=intervals,
    )


def charge(in_process, summaries):
    settled = Progress(settled=True)
    changes = [
        Change(make_key(one.install, one.attempt), None, {}, one, settled, True)
        for one in summaries
    ]
    with in_process.ledger.write() as transaction:
        CostStore(in_process.settings.tracker).charge_attempts(transaction.connection, changes)


_COMPANY = [
    # install, DAG, task, hours apart, minutes, cores, GiB, cores used, peak GiB, more
    ("analytics", "warehouse", "build_marts", 3, 55, 16, 64, 5, 19, {}),
    ("analytics", "warehouse", "snapshot_orders", 1, 12, 4, 16, 2.9, 11, {"node": SPOT}),
    ("analytics", "events", "compact_partition", 0.25, 0.1, 1, 2, 0.4, 0.35, {"node": SPOT}),
    ("analytics", "events", "check_freshness", 0.1, 0.05, 1, 2, 0.3, 0.3, {"node": SPOT}),
    ("ml", "ranking", "train_model", 6, 150, 8, 32, 6.5, 24, {"child": True}),
    ("ml", "ranking", "score_users", 2, 25, 8, 16, 2, 13, {"node": SPOT}),
    ("payments", "ledger", "reconcile", 1, 18, 4, 8, 0.7, 1.6, {"airflow_version": "2.11.0"}),
    ("payments", "ledger", "export_invoices", 4, 8, 1, 2, 0.8, 1.4, {"airflow_version": "2.11.0"}),
]
COMPANY_INSTALLS = {
    "analytics": {"team": "data-platform"},
    "ml": {"team": "machine-learning"},
    "payments": {"team": "finance"},
}


def seed_company(in_process, since, until):
    """Three teams' tasks and schedulers, quieter at weekends and growing from week to week."""
    rng, summaries = random.Random(9), []
    for install, dag, task, apart, minutes, cores, gib, used, peak, more in _COMPANY:
        for at in range(int(since), int(until), int(apart * HOUR)):
            weekend = (at // DAY + 3) % 7 >= 5
            scale = (0.55 if weekend else 1) * (1 + 0.1 * (at - since) / WEEK)
            for number in (1, 2):
                needed = peak * math.exp(rng.gauss(0, 0.11))
                fates = [None, "exception", "preempted" if "node" in more else "timeout"]
                cause = "oom_killed" if needed > gib else rng.choices(fates, [95, 3, 2])[0]
                summary = make_summary(
                    at + number,
                    task,
                    dag=dag,
                    install=install,
                    seconds=minutes * 60 * scale * rng.uniform(0.7, 1.3),
                    startup=rng.uniform(25, 50),
                    cores=cores,
                    gib=gib,
                    limit=gib,
                    used_cores=used * rng.uniform(0.8, 1.1),
                    peak=min(needed, gib),
                    cause=cause,
                    try_number=number,
                    log_bytes=int(minutes * 90_000),
                    **more,
                )
                summaries.append(summary)
                if not cause:
                    break
    charge(in_process, summaries)
    hours = {
        hash_key(install, at): Charge(
            at, CostDimensions(install, component="scheduler"), Totals(amounts={"used": 0.03})
        )
        for install in COMPANY_INSTALLS
        for at in range(int(since), int(until), HOUR)
    }
    with in_process.ledger.write() as transaction:
        CostStore(in_process.settings.tracker).replace(transaction.connection, {}, hours)
