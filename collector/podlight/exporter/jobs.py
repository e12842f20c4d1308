"""Repeats the exporter's background jobs, each in a thread of its own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from podlight.exporter.ingest import Ingest
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.ledger.ownership import LEADER, OwnershipChanged
from podlight.model.metrics.exporter import ERRORS

_RETRY_SECONDS = 0.5
_FINISH_SECONDS = 10


class BackgroundJob(NamedTuple):
    """Runs at the start and then after each pause. Errors are counted."""

    name: str
    pause_seconds: float
    run: Callable[[], None]
    scope: Literal["owner", "leader", "process"] = "owner"
    """Each replica runs it for the installs that it owns; or the leader does, for all of them; or
    it does not depend on ownership.
    """


def run_job(job: BackgroundJob, ingest: Ingest) -> bool:
    """Return False if it is not this replica's to run, or its installs changed meanwhile."""
    with suppress(OwnershipChanged):
        if job.scope == "process":
            job.run()
            return True
        with ingest.pin() as owned:
            if job.scope == "owner" or owned.has(LEADER):
                job.run()
                return True
    return False


@contextmanager
def repeat_jobs(
    jobs: Sequence[BackgroundJob],
    ingest: Ingest,
    stats: SelfMetrics,
    last: Sequence[Callable[[], None]] = (),
) -> Iterator[None]:
    """Repeat *jobs* while the block runs, and then call each of *last*."""
    stopped = threading.Event()

    def repeat(job: BackgroundJob) -> None:
        stats.add(ERRORS, (job.name,), 0)
        while not stopped.is_set():
            pause = job.pause_seconds
            with stats.guard(job.name):
                if not run_job(job, ingest):
                    pause = _RETRY_SECONDS
            stopped.wait(pause)

    def finish() -> None:
        for thread in threads:
            thread.join()
        for call in last:
            with stats.guard("shutdown"):
                run_job(BackgroundJob("shutdown", 0, call), ingest)

    threads = [threading.Thread(target=repeat, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopped.set()
        # What a stalled ledger leaves undone is done at the next start.
        finishing = threading.Thread(target=finish, daemon=True)
        finishing.start()
        finishing.join(_FINISH_SECONDS)
