"""A question to the ledger, and the API's answer."""

from typing import Annotated, Literal

import msgspec

from podlight.model.cause import CauseKind
from podlight.model.states import State
from podlight.model.summary import Summary

MAX_LIMIT = 10_000

Sort = Literal["began", "duration", "cpu", "memory"]
_Name = Annotated[str, msgspec.Meta(pattern=r"^[^\x00\ud800-\udfff]*$")]
_Index = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]


class Query(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The attempts for which every given part holds, greatest first by `sort`."""

    install: _Name | None = None
    dag_id: _Name | None = None
    task_id: _Name | None = None
    run_id: _Name | None = None
    map_index: _Index | None = None
    try_number: _Index | None = None
    loop: _Name | None = None
    state: State | None = None
    cause: CauseKind | None = None
    since: float | None = None
    until: float | None = None
    """With `since`, the bounds of when it began."""
    sort: Sort = "began"
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIMIT)] = 50

    def filters(self) -> dict[str, str | float]:
        """The parts that were given and narrow the answer, broadest first."""
        parts = msgspec.structs.asdict(self)
        del parts["sort"], parts["limit"]
        return {name: value for name, value in parts.items() if value is not None}


class Answer(msgspec.Struct, frozen=True):
    attempts: list[Summary]


class Absence(msgspec.Struct, frozen=True):
    """Why a query finds nothing."""

    filter: str
    """The first of its filters after which no attempt is left. Empty if there is none."""
