"""The requests that commands make, which the exporter or the ledger itself answers alike.

Times stay as they were typed, since only the exporter may know the time zone. A command that asks
the exporter needs no SQL or NumPy, so those are imported only to answer.
"""

from typing import TYPE_CHECKING, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.explain.advice import Advice
from podlight.explain.fields import encode_attempts
from podlight.explain.report import Report
from podlight.explain.sections import AttemptSections
from podlight.model.query import (
    ApiParameters,
    AttemptFilters,
    AttemptList,
    FailedFilter,
    Name,
    Query,
)
from podlight.tracker.errors.requests import ErrorsRequest
from podlight.tracker.glue.requests import JobsRequest
from podlight.tracker.history_requests import DeadlinesRequest, HistoryRequest
from podlight.tracker.log_requests import LogsRequest
from podlight.tracker.page_requests import PageRequest
from podlight.tracker.periods import parse_period, read_time_option
from podlight.tracker.profile_requests import ProfileRequest, StalledRequest
from podlight.tracker.run_requests import RunRequest, RunsRequest

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from podlight.tracker.scope import Scope


class _AttemptsParameters(AttemptFilters, frozen=True, kw_only=True):
    team: Name | None = None
    since: str | None = None
    until: str | None = None
    """Each of these is in Unix seconds, or a date, a time or an age."""

    def _make_query(self, settings: Settings, now: float) -> Query:
        from podlight.tracker.validation import check_team

        parts = msgspec.structs.asdict(self)
        if team := parts.pop("team"):
            check_team(settings, team, (self.install,) if self.install else ())
            installs = settings.installs.items()
            parts["installs"] = tuple(name for name, one in installs if one.team == team)
        for name in ("since", "until"):
            if parts[name] is not None:
                zone = settings.tracker.load_zone()
                parts[name] = read_time_option(f"--{name}", parts[name], now, zone)
        return Query(**parts)


class AttemptsRequest(_AttemptsParameters, frozen=True, kw_only=True):
    """Asks for the attempts that match some filters."""

    PATH: ClassVar = "/v1/attempts"

    def answer(self, connection: "Connection", settings: Settings, now: float) -> AttemptList:
        from podlight.ledger.queries import find_attempts

        return AttemptList(find_attempts(connection, self._make_query(settings, now)))


class AbsenceRequest(_AttemptsParameters, frozen=True, kw_only=True):
    """Asks which filter is the reason that no attempt matches."""

    PATH: ClassVar = "/v1/absence"

    def answer(self, connection: "Connection", settings: Settings, now: float) -> FailedFilter:
        from podlight.ledger.queries import find_absence

        name = find_absence(connection, self._make_query(settings, now)).filter
        return FailedFilter("team" if name == "installs" else name)


class SectionsRequest(_AttemptsParameters, frozen=True, kw_only=True):
    """Asks what the ledger's other tables say of the first attempt that matches."""

    PATH: ClassVar = "/v1/sections"

    def answer(self, connection: "Connection", settings: Settings, now: float) -> AttemptSections:
        from podlight.ledger.queries import find_attempts
        from podlight.tracker.sections import gather_sections

        query = msgspec.structs.replace(self._make_query(settings, now), limit=1)
        for summary in find_attempts(connection, query):
            return gather_sections(connection, settings, summary, now, self.dag_ids)
        return AttemptSections([])


class _ScopeParameters(ApiParameters, frozen=True, kw_only=True):
    team: Name | None = None
    owner: Name | None = None

    def _find_scope(
        self, connection: "Connection", settings: Settings, dag_id: str = "", task_id: str = ""
    ) -> "Scope":
        from podlight.tracker.scope import Scope
        from podlight.tracker.validation import check_names

        installs, teams, owners = (
            (one,) if one else () for one in (self.install, self.team, self.owner)
        )
        scope = Scope(
            installs=installs,
            teams=teams,
            owners=owners,
            dag_id=dag_id,
            task_id=task_id,
            dag_ids=self.dag_ids,
        )
        check_names(connection, settings, scope)
        return scope


class ReportRequest(_ScopeParameters, frozen=True, kw_only=True):
    """Asks for the report of a period."""

    PATH: ClassVar = "/v1/report"

    since: str = ""
    until: str = ""
    month: str = ""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> Report:
        from podlight.tracker.report.building import build_report

        zone = settings.tracker.load_zone()
        period = parse_period(self.since, self.until, self.month, now, zone)
        scope = self._find_scope(connection, settings)
        return build_report(connection, settings, scope, period, now)


class AdviceRequest(_ScopeParameters, frozen=True, kw_only=True):
    """Asks for the advice as it stands now."""

    PATH: ClassVar = "/v1/advice"

    dag_id: Name = ""
    task_id: Name = ""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> Advice:
        from podlight.tracker.advice import advise

        scope = self._find_scope(connection, settings, self.dag_id, self.task_id)
        return advise(connection, settings, scope, now)


ApiRequest = (
    AttemptsRequest
    | AbsenceRequest
    | SectionsRequest
    | ProfileRequest
    | StalledRequest
    | ReportRequest
    | AdviceRequest
    | RunsRequest
    | RunRequest
    | JobsRequest
    | ErrorsRequest
    | LogsRequest
    | HistoryRequest
    | DeadlinesRequest
    | PageRequest
)


def encode_answer(answer: msgspec.Struct) -> bytes:
    """The API's JSON for what a request's `answer` returned."""
    if isinstance(answer, AttemptList):
        return encode_attempts(answer)
    return msgspec.json.encode(answer)
