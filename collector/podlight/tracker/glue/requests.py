"""The request for Glue runs. As in `tracker.requests`, SQL is imported only to answer."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.model.glue import FINAL_STATES, OPEN_STATES, GlueRunList
from podlight.model.query import MAX_LIMIT, ApiParameters, InvalidRequest, Name
from podlight.tracker.periods import read_time_option

if TYPE_CHECKING:
    from sqlalchemy import Connection


class JobsRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the runs of AWS Glue jobs that match some filters, the latest start first."""

    PATH: ClassVar = "/v1/jobs"

    team: Name | None = None
    """The job's `team` tag or, if it has none, its install's team."""
    job: Name | None = None
    dag_id: Name | None = None
    state: Name | None = None
    """One of Glue's states, in either case."""
    since: str | None = None
    until: str | None = None
    """Each bounds the run's start, in Unix seconds or as a date, a time or an age."""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIMIT)] = 50

    def answer(self, connection: "Connection", settings: Settings, now: float) -> GlueRunList:
        import sqlalchemy as sa

        from podlight.ledger.glue import glue_runs, read_glue_runs
        from podlight.ledger.queries import match_dags

        column, zone = glue_runs.c, settings.tracker.load_zone()
        state, states = self.state and self.state.upper(), (*OPEN_STATES, *FINAL_STATES)
        if state and state not in states:
            raise InvalidRequest(f"--state must be one of {', '.join(states).lower()}")
        given = {"install": self.install, "job": self.job, "dag_id": self.dag_id, "state": state}
        conditions = [column[name] == value for name, value in given.items() if value]
        if self.dag_ids is not None:
            conditions += [match_dags(column.dag_id, self.dag_ids), column.dag_id != ""]
        if self.team:
            own = [name for name, one in settings.installs.items() if one.team == self.team]
            untagged = (column.team == "") & column.install.in_(own)
            conditions.append((column.team == self.team) | untagged)
        if self.since is not None:
            conditions.append(
                column.started_at >= read_time_option("--since", self.since, now, zone)
            )
        if self.until is not None:
            conditions.append(
                column.started_at < read_time_option("--until", self.until, now, zone)
            )
        select = sa.select(column.record).where(*conditions).order_by(column.started_at.desc())
        return GlueRunList(list(read_glue_runs(connection, select.limit(self.limit))))
