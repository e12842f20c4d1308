"""The requests about stacks and profiles. As in `tracker.requests`, SQL is imported to answer."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec
from msgspec.structs import asdict, replace

from podlight.config.settings import Settings
from podlight.explain.profile import AttemptProfile, StalledAttempts
from podlight.model.query import MAX_LIMIT, ApiParameters, AttemptFilters, Query

if TYPE_CHECKING:
    from sqlalchemy import Connection


class ProfileRequest(AttemptFilters, frozen=True, kw_only=True):
    """Asks for the stack, the profile and the curves of the first attempt that matches."""

    PATH: ClassVar = "/v1/profile"

    def answer(self, connection: "Connection", settings: Settings, now: float) -> AttemptProfile:
        from podlight.ledger.queries import find_attempts
        from podlight.tracker.profiles import read_profile

        for summary in find_attempts(connection, replace(Query(**asdict(self)), limit=1)):
            return read_profile(connection, settings, summary, now)
        return AttemptProfile()


class StalledRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the attempts that are silent and idle far longer than their tasks usually run."""

    PATH: ClassVar = "/v1/stalled"

    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIMIT)] = 50

    def answer(self, connection: "Connection", settings: Settings, now: float) -> StalledAttempts:
        from podlight.ledger.queries import find_open_attempts
        from podlight.tracker.notices.rules import MIN_STALL_SECONDS
        from podlight.tracker.profiles import find_stalled

        until = now - MIN_STALL_SECONDS
        query = Query(install=self.install, dag_ids=self.dag_ids, state="running", until=until)
        running = find_open_attempts(connection, query)
        return StalledAttempts(find_stalled(connection, settings, running, now)[: self.limit])
