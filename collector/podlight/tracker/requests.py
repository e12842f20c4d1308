"""What `report` and `advise` ask, of the exporter or of the ledger itself."""

from typing import TYPE_CHECKING, Annotated

import msgspec

from podlight.config.settings import Settings
from podlight.tracker.advice.types import Advice
from podlight.tracker.periods import parse_period
from podlight.tracker.report.types import Report

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from podlight.tracker.scope import Scope

_Name = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


class _Question(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    install: _Name | None = None
    team: _Name | None = None
    owner: _Name | None = None

    def _find_scope(
        self, connection: "Connection", settings: Settings, dag_id: str = "", task_id: str = ""
    ) -> "Scope":
        from podlight.tracker.scope import Scope
        from podlight.tracker.validation import check_names

        installs, teams, owners = (
            (one,) if one else () for one in (self.install, self.team, self.owner)
        )
        scope = Scope(installs=installs, teams=teams, owners=owners, dag_id=dag_id, task_id=task_id)
        check_names(connection, settings, scope)
        return scope


class ReportQuestion(_Question, frozen=True, kw_only=True):
    """The period stays as it was typed, since only the exporter may know the time zone."""

    since: str = ""
    until: str = ""
    month: str = ""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> Report:
        from podlight.tracker.report.building import build_report

        zone = settings.tracker.load_zone()
        period = parse_period(self.since, self.until, self.month, now, zone)
        scope = self._find_scope(connection, settings)
        return build_report(connection, settings, scope, period, now)


class AdviceQuestion(_Question, frozen=True, kw_only=True):
    dag_id: _Name = ""
    task_id: _Name = ""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> Advice:
        from podlight.tracker.advice.advising import advise

        scope = self._find_scope(connection, settings, self.dag_id, self.task_id)
        return advise(connection, settings, scope, now)
