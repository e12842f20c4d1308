"""Reads one account's jobs in turn, and more often those with open runs or with new claims."""

from collections import OrderedDict, deque
from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.sources.glue.client import GlueClient, GlueJob, GlueNotFound, GlueRefused
from podlight.exporter.sources.glue.recorder import GlueRecorder, is_same
from podlight.ledger.glue import glue_claims, glue_runs, load_glue_runs
from podlight.ledger.writer import Ledger
from podlight.model.glue import LOST, GlueRun, ReportedGlueRun

_OVERLAP_SECONDS = 300
"""A run may show in the list later than one that started after it."""
_LOOK_SECONDS = 2
_CLAIM_SECONDS = 600
"""For this long, a claim moves its job to the front."""
_COMMIT_SECONDS = 60
_NEW_JOB_SECONDS = 10
_TAG_SECONDS = 600
_RUNS_AT_ONCE = 50


class GluePoller:
    """Polls the account that the settings call *name*. One thread at a time may call `step`."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        client: GlueClient,
        ledger: Ledger,
        ingest: Ingest,
        stats: SelfMetrics,
    ) -> None:
        self._name = name
        self._account = settings.glue[name]
        self._others = settings.glue.keys() - {name}
        self._client = client
        self._ledger = ledger
        self._stats = stats
        self._recorder = GlueRecorder(settings, name, ledger, ingest)
        self._jobs: dict[str, GlueJob] = {}
        self._tried_at: OrderedDict[str, float] = OrderedDict()
        """When each job was last tried, the longest ago first."""
        self._read_at: dict[str, float] = {}
        self._tags: dict[str, tuple[float, dict[str, str] | None]] = {}
        self._urgent: deque[str] = deque()
        self._listed_at = self._looked_at = 0.0
        self._began_at = ledger.clock()

    def measure_age(self) -> float:
        """Return how long ago the job that has waited longest was read. Any thread may ask."""
        read_at = self._read_at.copy()
        times = (read_at.get(job, self._listed_at) for job in self._jobs)
        oldest = min(times, default=self._listed_at)
        return self._ledger.clock() - max(oldest, self._began_at)

    def step(self) -> bool:
        """Read one urgent job and the one whose turn it is. Return whether any was due.

        So neither kind can take all the requests. If AWS is unavailable, this raises `GlueError`.
        """
        now, pause = self._ledger.clock(), self._account.poll_seconds
        if now - self._listed_at >= pause:
            self._list_jobs()
        if not self._urgent and now - self._looked_at >= min(_LOOK_SECONDS, pause):
            self._find_urgent(now)
        if urgent := bool(self._urgent):
            self._poll(self._urgent.popleft())
        job, tried_at = next(iter(self._tried_at.items()), ("", now))
        if due := now - tried_at >= pause:
            self._poll(job)
        return urgent or due

    def _select_open(self, column: sa.Column[str]) -> sa.Select[str]:
        return sa.select(column).filter_by(account=self._name, ended_at=None)

    def _list_jobs(self) -> None:
        """A job that was deleted stays for as long as the ledger has an open run of it."""
        jobs = {job.name: job for job in self._client.list_jobs()}
        with self._ledger.read() as connection:
            for name in connection.scalars(self._select_open(glue_runs.c.job)):
                jobs.setdefault(name, self._jobs.get(name, GlueJob(name)))
        now = self._ledger.clock()
        tried = ((job, self._tried_at.get(job, 0.0)) for job in jobs)
        self._tried_at = OrderedDict(sorted(tried, key=lambda one: one[1]))
        self._read_at = {job: at for job, at in self._read_at.items() if job in jobs}
        self._tags = {job: tags for job, tags in self._tags.items() if job in jobs}
        self._jobs, self._listed_at = jobs, now

    def _find_urgent(self, now: float) -> None:
        claims, self._looked_at = glue_claims.c, now
        wanted = sa.select(claims.job, sa.func.max(claims.wanted_at)).group_by(claims.job)
        wanted = wanted.where(claims.wanted_at > now - _CLAIM_SECONDS)
        if self._account.install:
            wanted = wanted.where(claims.install == self._account.install)
        with self._ledger.read() as connection:
            claimed = connection.execute(wanted).all()
            running = connection.scalars(self._select_open(glue_runs.c.job)).all()
        # GlueJobOperator may have just created its job.
        new = any(job not in self._jobs and at >= self._listed_at for job, at in claimed)
        if new and now - self._listed_at >= _NEW_JOB_SECONDS:
            self._list_jobs()
        stale = now - self._account.poll_seconds
        due = [*claimed, *((job, stale) for job in running)]
        jobs = (job for job, at in due if self._tried_at.get(job, now + 1) < at)
        self._urgent = deque(dict.fromkeys(jobs))

    def _poll(self, job: str) -> None:
        if job not in self._jobs:
            return
        self._tried_at[job] = now = self._ledger.clock()
        self._tried_at.move_to_end(job)
        try:
            self._read_job(self._jobs[job], now)
        except GlueRefused as error:
            self._stats.report("glue", error, self._name)
        else:
            self._read_at[job] = now

    def _read_job(self, job: GlueJob, now: float) -> None:
        runs, claims = glue_runs.c, glue_claims.c
        newest = sa.select(sa.func.max(runs.started_at)).filter_by(account=self._name, job=job.name)
        claimed = sa.select(claims.run_id).filter_by(job=job.name)
        # A claim is dated before its transaction commits, so the last poll may have missed it.
        unseen_since = self._read_at.get(job.name, 0) - _COMMIT_SECONDS
        claimed = claimed.where(claims.wanted_at >= unseen_since)
        with self._ledger.read() as connection:
            horizon = self._recorder.find_horizon(connection)
            since = max((connection.scalar(newest) or 0) - _OVERLAP_SECONDS, horizon)
            running = self._select_open(runs.run_id).filter_by(job=job.name)
            open_ids, claimed_ids = (set(connection.scalars(one)) for one in (running, claimed))
        try:
            found = {run.run_id: run for run in self._client.list_runs(job, since)}
        except GlueNotFound:
            found = {}
        with self._ledger.read() as connection:
            loaded = load_glue_runs(connection, "run_id", found.keys() | open_ids | claimed_ids)
            loaded += load_glue_runs(connection, "first_run_id", claimed_ids)
        known = {run.run_id: run for run in loaded if run.job == job.name}
        for run_id in known.keys() - found.keys():
            old = known[run_id]
            found[run_id] = old if old.ended_at else self._read_again(job, old)

        def is_due(run: ReportedGlueRun) -> bool:
            if not (old := known.get(run.run_id)):
                return (run.ended_at or horizon) >= horizon
            wanted = not claimed_ids.isdisjoint((old.run_id, old.first_run_id))
            # Two names in the settings may lead to one account. The first to see a run keeps it.
            own = old.account not in self._others
            return own and (wanted or not old.ended_at or not is_same(run, old))

        if due := sorted(filter(is_due, found.values()), key=lambda r: (r.started_at, r.retry)):
            tags = self._read_tags(job.name, due, known, now)
            for start in range(0, len(due), _RUNS_AT_ONCE):
                self._recorder.record(due[start : start + _RUNS_AT_ONCE], tags, now)

    def _read_again(self, job: GlueJob, old: GlueRun) -> ReportedGlueRun:
        """Ask for an open run that newer ones have pushed off the first pages."""
        try:
            return self._client.get_run(job._replace(job_type=old.job_type), old.run_id)
        except GlueNotFound:
            seconds = old.runtime_seconds
            return replace(old, state=LOST, ended_at=old.checked_at, execution_seconds=seconds)

    def _read_tags(
        self, job: str, due: Sequence[ReportedGlueRun], known: dict[str, GlueRun], now: float
    ) -> dict[str, str] | None:
        """Tags are read when a run changes state, and now and then while one stays open."""
        read_at, tags = self._tags.get(job, (0, None))
        changed = any(
            run.run_id not in known or known[run.run_id].state != run.state for run in due
        )
        if changed or now - read_at >= _TAG_SECONDS:
            try:
                tags = self._client.get_tags(job)
            except GlueNotFound:
                pass
            except GlueRefused as error:
                self._stats.report("glue", error, self._name)
            self._tags[job] = now, tags
        return tags
