"""A query of the ledger's attempts, and the types of the API's responses to one."""

from typing import Annotated, Any, Literal

import msgspec

from podlight.model.cause import CauseKind
from podlight.model.errors import PodlightError
from podlight.model.states import State
from podlight.model.summary import Summary

MAX_LIMIT = 10_000
MAX_DAG_IDS = 30_000
"""SQLite takes 32,766 values in one statement."""

Sort = Literal["began", "duration", "cpu", "memory"]
Name = Annotated[str, msgspec.Meta(pattern=r"^[^\x00\ud800-\udfff]*$")]
_Index = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]
_BROADEST = ("install", "installs", "team", "dag_ids")


class InvalidRequest(PodlightError):
    """The request is at fault and not the ledger, so the API answers 400."""


class ApiParameters(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every request type. These two parts say what the one who asks may see."""

    install: Name | None = None
    dag_ids: Annotated[tuple[Name, ...], msgspec.Meta(max_length=MAX_DAG_IDS)] | None = None
    """The answer names and counts no DAG but these. None allows all, and an empty tuple none."""

    def allows_dag(self, dag_id: str) -> bool:
        return self.dag_ids is None or dag_id in self.dag_ids


class AttemptFilters(ApiParameters, frozen=True, kw_only=True):
    """What a user's request for attempts and the ledger's query have in common."""

    owner: Name | None = None
    """One of the task's owners."""
    dag_id: Name | None = None
    task_id: Name | None = None
    run_id: Name | None = None
    map_index: _Index | None = None
    try_number: _Index | None = None
    loop: Name | None = None
    execution: _Index | None = None
    """1, or more for a run that was deleted and created again with the same id."""
    state: State | None = None
    cause: CauseKind | None = None
    sort: Sort = "began"
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIMIT)] = 50

    def filters(self) -> dict[str, Any]:
        """The parts that were given and narrow the answer, broadest first."""
        parts = dict.fromkeys(_BROADEST) | msgspec.structs.asdict(self)
        del parts["sort"], parts["limit"]
        return {name: value for name, value in parts.items() if value is not None}


class Query(AttemptFilters, frozen=True, kw_only=True):
    """The attempts for which every given part holds, greatest first by `sort`."""

    installs: tuple[str, ...] | None = None
    """Any of these, as for a team."""
    since: float | None = None
    until: float | None = None
    """With `since`, the bounds of when it began."""


class AttemptList(msgspec.Struct, frozen=True):
    """The attempts that a query found."""

    attempts: list[Summary]


class FailedFilter(msgspec.Struct, frozen=True):
    """Why a query finds nothing."""

    filter: str
    """The first of its filters after which no attempt is left. Empty if there is none."""
