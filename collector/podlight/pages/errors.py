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


def fetch_errors(visit: Visit, request: ErrorsRequest) -> PagePart[list[ShownError]]:
    found, problem = visit.fetch_part(request, ErrorList)
    if not found:
        return PagePart(None, problem)
    shown = []
    for group in found.groups:
        reads_logs = visit.viewer.may_read_logs(group.example.dag_id)
        shown.append(ShownError(group, group.pattern if reads_logs else "", describe_spread(group)))
    return PagePart(shown)
