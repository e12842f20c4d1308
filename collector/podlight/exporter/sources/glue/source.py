"""Runs a poller for each account under `glue`, and serves Glue's gauges."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.sources.glue.client import GlueClient, GlueError, require_boto3
from podlight.exporter.sources.glue.poller import GluePoller
from podlight.ledger.glue import glue_runs
from podlight.ledger.ownership import LEADER, OwnershipChanged
from podlight.ledger.writer import Ledger
from podlight.model.glue import FINAL_STATES
from podlight.model.metrics import Sample
from podlight.model.metrics import glue as metrics
from podlight.model.metrics.exporter import ERRORS

_IDLE_SECONDS = 0.5
_LONGEST_PAUSE = 60
_RECENT_SECONDS = 86400


class GlueSource:
    """Each account has a thread, so one that is unavailable holds up no other.

    Of several replicas the leader polls, since any install's task may have started a run.
    """

    def __init__(
        self, settings: Settings, ledger: Ledger, ingest: Ingest, stats: SelfMetrics
    ) -> None:
        self._ledger = ledger
        self._ingest = ingest
        self._stats = stats
        self._stopped = threading.Event()
        self._gauges: list[Sample] = []
        self._pollers = {}
        for name, account in settings.glue.items():
            require_boto3()
            stats.add(ERRORS, ("glue",), 0)
            client = GlueClient(account, partial(self._count, name), self._sleep)
            self._pollers[name] = GluePoller(settings, name, client, ledger, ingest, stats)

    def _count(self, name: str, outcome: str) -> None:
        self._stats.add(metrics.REQUESTS, (name, outcome))

    def _sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise GlueError("the exporter is stopping")

    def start(self) -> None:
        for name in self._pollers:
            threading.Thread(target=self._poll, args=(name,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _poll(self, name: str) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                with self._ingest.pin() as owned:
                    pause = 0 if owned.has(LEADER) and self._pollers[name].step() else _IDLE_SECONDS
            except OwnershipChanged:
                pause = _IDLE_SECONDS
            except Exception as error:
                pause = min(max(pause * 2, 1), _LONGEST_PAUSE)
                if not self._stopped.is_set():
                    self._stats.report("glue", error, name)

    def measure_jobs(self) -> None:
        """Work out the gauges of each job, for `samples`."""
        runs, since = glue_runs.c, self._ledger.clock() - _RECENT_SECONDS
        names = runs.install, runs.account, runs.job, runs.state
        select = sa.select(*names, sa.func.count(), sa.func.sum(runs.cost)).group_by(*names)
        select = select.where(runs.ended_at.is_(None) | (runs.ended_at >= since))
        gauges: list[Sample] = []
        costs = defaultdict[tuple[str, ...], float](float)
        with self._ledger.read() as connection:
            for *job, state, count, cost in connection.execute(select):
                ended = state in FINAL_STATES
                gauges.append(
                    (metrics.JOB_RUNS if ended else metrics.OPEN_RUNS, (*job, state), count)
                )
                costs[tuple(job)] += cost if ended else 0
        self._gauges = gauges + [(metrics.JOB_COST, job, cost) for job, cost in costs.items()]

    def samples(self) -> Iterator[Sample]:
        yield from self._gauges
        for name, poller in self._pollers.items():
            yield metrics.POLL_AGE, (name,), poller.measure_age()
