"""The requests about runs. As in `tracker.requests`, SQL is imported only to answer."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.explain.run import RunExplanation, RunList
from podlight.model.query import MAX_LIMIT, ApiParameters, InvalidRequest, Name
from podlight.model.runs.record import RunState
from podlight.tracker.periods import read_time_option
from podlight.tracker.scope_parameters import ScopeParameters

if TYPE_CHECKING:
    from sqlalchemy import Connection


class RunsRequest(ScopeParameters, frozen=True, kw_only=True):
    """Asks for the runs that match some filters, the latest start first."""

    PATH: ClassVar = "/v1/runs"

    dag_id: Name | None = None
    state: RunState | None = None
    late: bool = False
    since: str | None = None
    until: str | None = None
    """Each bounds the run's start, in Unix seconds or as a date, a time or an age."""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIMIT)] = 50

    def answer(self, connection: "Connection", settings: Settings, now: float) -> RunList:
        from podlight.ledger.runs import runs
        from podlight.tracker.run_lists import list_runs, narrow_runs

        scope = self.make_scope(settings, self.dag_id)
        conditions, zone = narrow_runs(settings, scope), settings.tracker.load_zone()
        if self.state:
            conditions.append(runs.c.state == self.state)
        if self.since is not None:
            conditions.append(
                runs.c.started_at >= read_time_option("--since", self.since, now, zone)
            )
        if self.until is not None:
            conditions.append(
                runs.c.started_at < read_time_option("--until", self.until, now, zone)
            )
        return RunList(list_runs(connection, conditions, self.late, self.limit, now))


class RunRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the explanation of one run: by default, the DAG's latest."""

    PATH: ClassVar = "/v1/run"

    dag_id: Name
    run_id: Name | None = None
    execution: Annotated[int, msgspec.Meta(ge=0)] | None = None
    waterfall: bool = False

    def answer(self, connection: "Connection", settings: Settings, now: float) -> RunExplanation:
        from podlight.tracker.run_loading import find_run_name, load_run
        from podlight.tracker.runs import RunExplainer

        if not self.allows_dag(self.dag_id):
            raise InvalidRequest(f"the ledger has no run of the DAG {self.dag_id!r}")
        name = find_run_name(connection, self.install, self.dag_id, self.run_id)
        if not (loaded := load_run(connection, name, now, self.execution)):
            what = "attempts" if self.execution is None else f"execution {self.execution}"
            raise InvalidRequest(f"the ledger has no {what} of the run {name.run_id!r}")
        explainer = RunExplainer(connection, settings, now, self.allows_dag)
        return explainer.explain(loaded, self.waterfall)
