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


class Answer(msgspec.Struct, frozen=True):
    attempts: list[Summary]
