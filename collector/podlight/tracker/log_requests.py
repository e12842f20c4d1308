"""The request for stored lines, which lets a team read its logs with no store credentials."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.model.errors import PodlightError
from podlight.model.query import ApiParameters, InvalidRequest, Name
from podlight.stores.reading import CLOCK_SKEW, SECOND, StoredLine

if TYPE_CHECKING:
    from sqlalchemy import Connection

MATCHED = ("component", "dag_id", "task_id", "run_id", "map_index", "try_number", "loop", "pod")
MAX_TEXT = 1000
MAX_RANGE_DAYS = 400

_Value = Annotated[Name, msgspec.Meta(max_length=253)]
_Spelling = Annotated[Name, msgspec.Meta(min_length=1, max_length=12 * MAX_TEXT)]
_Time = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class LinePage(msgspec.Struct, frozen=True):
    """Some stored lines, oldest first."""

    lines: list[StoredLine]
    next_start: int | None = None
    """The `start` of the next page. None if this is the last."""


class LogsRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for a page of the lines that have the given ids. An empty id means that a line has none.

    Times are Unix nanoseconds, and a range excludes its end.
    """

    PATH: ClassVar = "/v1/logs"

    team: Name | None = None
    component: _Value | None = None
    dag_id: _Value | None = None
    task_id: _Value | None = None
    run_id: _Value | None = None
    map_index: _Value | None = None
    try_number: _Value | None = None
    loop: _Value | None = None
    pod: _Value | None = None
    containing: Annotated[tuple[_Spelling, ...], msgspec.Meta(max_length=5)] = ()
    """Only the lines that hold one of these texts, as they are stored."""
    start: _Time = 0
    end: _Time | None = None
    newest: bool = False
    """Only the last line."""
    limit: Annotated[int, msgspec.Meta(ge=1, le=5000)] = 5000
    store: _Value | None = None
    """Its kind, if the install has several."""

    def answer(self, connection: "Connection | None", settings: Settings, now: float) -> LinePage:
        """It does not use the ledger."""
        from podlight.stores.searching import InstallsReader, take_page

        if self.dag_ids is not None and not self.dag_id:
            raise InvalidRequest("with dag_ids, name the one DAG to read in dag_id")
        if self.newest and self.containing:
            raise InvalidRequest("newest cannot be given with containing")
        installs = choose_installs(settings, self.install, self.team)
        try:
            reader = InstallsReader(settings, installs, self.store)
        except PodlightError as error:
            raise InvalidRequest(f"the exporter cannot read these lines: {error}") from None
        latest = int(now * SECOND) + CLOCK_SKEW
        end = latest if self.end is None else min(self.end, latest + CLOCK_SKEW)
        start = max(self.start, end - MAX_RANGE_DAYS * 86400 * SECOND)
        if start >= end or not self.allows_dag(self.dag_id or ""):
            return LinePage([])
        match = {name: value for name in MATCHED if (value := getattr(self, name)) is not None}
        if self.newest:
            return LinePage(list(filter(None, [reader.find_newest(match, start, end)])))
        return LinePage(*take_page(reader.read(match, start, end, self.containing), self.limit))


def choose_installs(settings: Settings, install: str | None, team: str | None) -> list[str]:
    """Return the installs whose lines are meant. An empty name is all, if none is configured."""
    if team:
        names = [name for name in settings.list_team(team) if install in (None, "", name)]
        if not names:
            subject = f"install {install} does not have" if install else "no install has"
            raise InvalidRequest(f"{subject} the team {team!r}")
        return names
    if install and not settings.collects_install(install):
        raise InvalidRequest(f"the install {install!r} is not collected")
    known = list(settings.only_installs or settings.installs)
    if install or not settings.installs:
        return [install or ""]
    if len(known) > 1:
        raise InvalidRequest(f"choose an --install: {', '.join(known)}")
    return known
