"""The request for error groups. SQL is imported only to answer it."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.explain.errors import ErrorList, ErrorStatus
from podlight.model.query import InvalidRequest, Name
from podlight.tracker.periods import read_time_option
from podlight.tracker.scope_parameters import ScopeParameters

if TYPE_CHECKING:
    from sqlalchemy import Connection

MAX_GROUPS = 500
_DEFAULT_SECONDS = 7 * 86400


class ErrorsRequest(ScopeParameters, frozen=True, kw_only=True):
    """Asks for the groups of the failures in a period, by default the last seven days."""

    PATH: ClassVar = "/v1/errors"

    dag_id: Name | None = None
    task_id: Name | None = None
    group: Name | None = None
    """One group's id."""
    status: ErrorStatus | None = None
    since: str | None = None
    until: str | None = None
    """Each of these is in Unix seconds, or a date, a time or an age."""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_GROUPS)] = 50

    def answer(self, connection: "Connection", settings: Settings, now: float) -> ErrorList:
        from podlight.tracker.errors.listing import list_errors

        scope = self.make_scope(settings, self.dag_id, self.task_id)
        zone = settings.tracker.load_zone()
        until = read_time_option("--until", self.until, now, zone) if self.until else None
        since = (now if until is None else until) - _DEFAULT_SECONDS
        if self.since:
            since = read_time_option("--since", self.since, now, zone)
        if until is not None and since >= until:
            raise InvalidRequest("--since must be before --until")
        return list_errors(
            connection, settings, scope, since, until, now, self.limit, self.group, self.status
        )
