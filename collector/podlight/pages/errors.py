"""Prepares error groups for the pages that list them."""

from typing import NamedTuple

from podlight.explain.errors import ErrorGroup, ErrorList, describe_spread
from podlight.pages.visit import PagePart, Visit
from podlight.tracker.errors.requests import ErrorsRequest


class ShownError(NamedTuple):
    """A group, with its message only if the user may read the log that it came from."""

    group: ErrorGroup
    message: str
    spread: str


def prepare_error(visit: Visit, group: ErrorGroup) -> ShownError:
    reads_logs = visit.viewer.may_read_logs(group.example.dag_id)
    return ShownError(group, group.pattern if reads_logs else "", describe_spread(group))


def fetch_errors(visit: Visit, request: ErrorsRequest) -> PagePart[list[ShownError]]:
    found, problem = visit.fetch_part(request, ErrorList)
    return PagePart([prepare_error(visit, one) for one in found.groups] if found else None, problem)
