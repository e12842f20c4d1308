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
from podlight.model.query import (
    AttemptList,
    Name,
)
from podlight.tracker.attempt_requests import AbsenceRequest
from podlight.tracker.attempt_requests import AttemptsRequest as AttemptsRequest
from podlight.tracker.attempt_requests import SectionsRequest as SectionsRequest
from podlight.tracker.errors.requests import ErrorsRequest
from podlight.tracker.glue.requests import JobsRequest
from podlight.tracker.history_requests import DeadlinesRequest, HistoryRequest
from podlight.tracker.log_requests import LogsRequest
from podlight.tracker.page_requests import PageRequest
from podlight.tracker.periods import parse_period
from podlight.tracker.profile_requests import ProfileRequest, StalledRequest
from podlight.tracker.run_requests import RunRequest, RunsRequest
from podlight.tracker.scope_parameters import ScopeParameters

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from podlight.tracker.scope import Scope


class _CheckedScopeParameters(ScopeParameters, frozen=True, kw_only=True):
    def _find_scope(
        self, connection: "Connection", settings: Settings, dag_id: str = "", task_id: str = ""
    ) -> "Scope":
        from podlight.tracker.validation import check_names

        scope = self.make_scope(settings, dag_id, task_id)
        check_names(connection, settings, scope)
        return scope


class ReportRequest(_CheckedScopeParameters, frozen=True, kw_only=True):
    """Asks for the report of a period."""

    PATH: ClassVar = "/v1/report"

    since: str = ""
    until: str = ""
    month: str = ""
    brief: bool = False
    """Give only the totals, the costliest tasks and the top advice, which is quicker."""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> Report:
        from podlight.tracker.report.building import build_report

        zone = settings.tracker.load_zone()
        period = parse_period(self.since, self.until, self.month, now, zone)
        scope = self._find_scope(connection, settings)
        return build_report(connection, settings, scope, period, now, self.brief)


class AdviceRequest(_CheckedScopeParameters, frozen=True, kw_only=True):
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
