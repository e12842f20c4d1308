"""The requests that only the pages make. As in `tracker.requests`, SQL is imported to answer."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from podlight.config.settings import Settings
from podlight.explain.instances import AttemptCost, InstanceList, OwnInstall, WaitingList
from podlight.model.attempt import AttemptId
from podlight.model.glue import COST_KIND
from podlight.model.query import ApiParameters, Name

if TYPE_CHECKING:
    from sqlalchemy import Connection

_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class InstallRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks which install the client belongs to: its token's, or else its namespace's."""

    PATH: ClassVar = "/v1/install"

    namespace: Name = ""

    def answer(self, connection: "Connection", settings: Settings, now: float) -> OwnInstall:
        from podlight.stores.readers import choose_install

        return OwnInstall(self.install or choose_install(settings, self.namespace))


class InstancesRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the instances of a mapped task in one run, 50 at a time."""

    PATH: ClassVar = "/v1/instances"

    dag_id: Name
    task_id: Name
    run_id: Name
    loop: Name = ""
    offset: _Number = 0

    def answer(self, connection: "Connection", settings: Settings, now: float) -> InstanceList:
        from podlight.tracker.instances import list_instances

        if not self.allows_dag(self.dag_id):
            return InstanceList(states={}, rows=[])
        names = ("install", "dag_id", "task_id", "run_id", "loop")
        ids = {name: value for name in names if (value := getattr(self, name)) is not None}
        return list_instances(connection, ids, self.offset)


class WaitingRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks for the attempts whose pods cannot start now."""

    PATH: ClassVar = "/v1/waiting"

    def answer(self, connection: "Connection", settings: Settings, now: float) -> WaitingList:
        from podlight.tracker.instances import list_waiting

        return list_waiting(connection, self)


class CostRequest(ApiParameters, frozen=True, kw_only=True):
    """Asks what an attempt and its Glue runs cost. It needs `install`, or a token for one."""

    PATH: ClassVar = "/v1/cost"

    dag_id: Name
    task_id: Name
    run_id: Name
    map_index: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] = -1
    try_number: _Number = 1
    loop: Name = ""
    execution: _Number = 0

    def answer(self, connection: "Connection", settings: Settings, now: float) -> AttemptCost:
        import sqlalchemy as sa

        from podlight.ledger.glue import sum_glue_cost
        from podlight.ledger.records import make_key
        from podlight.tracker.schema import costs

        attempt = AttemptId(*(getattr(self, name) for name in AttemptId.__struct_fields__))
        key = make_key(self.install or "", attempt, self.execution)
        select = sa.select(costs.c.kind, costs.c.amount).where(costs.c.key == key)
        rows = []
        if self.allows_dag(self.dag_id):
            rows = [*connection.execute(select), (COST_KIND, sum(sum_glue_cost(connection, [key])))]
        amounts = {kind: amount for kind, amount in rows if amount}
        return AttemptCost(amounts=amounts, currency=settings.tracker.prices.currency)


PageRequest = InstallRequest | InstancesRequest | WaitingRequest | CostRequest
