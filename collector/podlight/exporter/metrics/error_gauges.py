"""Counts each install's error groups in the background, so that a scrape needs no query."""

from typing import get_args

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.explain.errors import NEW_SECONDS, ErrorStatus, judge_status
from podlight.ledger.writer import Ledger
from podlight.model.metrics import Sample
from podlight.model.metrics.errors import ERROR_GROUPS, ERROR_TASKS
from podlight.tracker.errors.listing import count_groups
from podlight.tracker.errors.tables import error_tasks
from podlight.tracker.scope import Scope

_HOUR = 3600


class ErrorGauges:
    """Keeps four series for each install that has had a failure."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self.samples: list[Sample] = []

    def measure(self) -> None:
        now, samples = self._ledger.clock(), list[Sample]()
        with self._ledger.read() as connection:
            for install in connection.scalars(sa.select(error_tasks.c.install).distinct()).all():
                scope = Scope(installs=(install,))
                counted = count_groups(connection, self._settings, scope, now - NEW_SECONDS, None)
                statuses = [judge_status(one.history, now) for one in counted]
                for status in get_args(ErrorStatus):
                    samples.append((ERROR_GROUPS, (install, status), statuses.count(status)))
                hit = (sum(e.last_at >= now - _HOUR for e in one.entries) for one in counted)
                samples.append((ERROR_TASKS, (install,), max(hit, default=0)))
        self.samples = samples
