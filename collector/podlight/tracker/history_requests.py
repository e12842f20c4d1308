"""The requests about history and deadlines. As in `tracker.requests`, SQL is imported to answer."""

from typing import TYPE_CHECKING, ClassVar

from podlight.config.settings import Settings
from podlight.explain.deadlines import DeadlineList, DeadlineState
from podlight.explain.history import History
from podlight.model.query import ApiParameters, InvalidRequest, Name
from podlight.tracker.periods import read_time_option

if TYPE_CHECKING:
    from sqlalchemy import Connection


class HistoryRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the past successes of a task or, without a task, of a DAG."""

    PATH: ClassVar = "/v1/history"

    dag_id: Name
    task_id: Name = ""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> History:
        from podlight.ledger.task_runs import TaskName
        from podlight.tracker.history import build_history, find_install

        if not self.allows_dag(self.dag_id):
            raise InvalidRequest(f"the ledger has no run of the DAG {self.dag_id!r}")
        install = self.install or find_install(connection, self.dag_id)
        return build_history(connection, settings, TaskName(install, self.dag_id, self.task_id))


class DeadlinesRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the deadlines that are ahead, and those that fell due lately."""

    PATH: ClassVar = "/v1/deadlines"

    dag_id: Name | None = None
    state: DeadlineState | None = None
    since: str = "1d"
    """The earliest due time, in Unix seconds or as a date, a time or an age."""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> DeadlineList:
        from podlight.ledger.deadlines import deadlines
        from podlight.ledger.queries import match_dags
        from podlight.tracker.deadlines import list_deadlines

        since = read_time_option("--since", self.since, now, settings.tracker.load_zone())
        given = {"install": self.install, "dag_id": self.dag_id, "state": self.state}
        conditions = [deadlines.c[name] == one for name, one in given.items() if one is not None]
        allowed = match_dags(deadlines.c.dag_id, self.dag_ids)
        return list_deadlines(connection, [*conditions, allowed, deadlines.c.due_at >= since])
