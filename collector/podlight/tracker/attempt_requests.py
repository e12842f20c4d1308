"""The requests about attempts. As in `tracker.requests`, SQL is imported only to answer."""

from typing import TYPE_CHECKING, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.explain.sections import AttemptSections
from podlight.model.query import AttemptFilters, AttemptList, FailedFilter, Name, Query
from podlight.tracker.periods import read_time_option

if TYPE_CHECKING:
    from sqlalchemy import Connection


class _AttemptsParameters(AttemptFilters, frozen=True, kw_only=True):
    team: Name | None = None
    since: str | None = None
    until: str | None = None
    """Each of these is in Unix seconds, or a date, a time or an age."""

    def _make_query(self, settings: Settings, now: float) -> Query:
        parts = msgspec.structs.asdict(self)
        if team := parts.pop("team"):
            from podlight.tracker.validation import check_team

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
