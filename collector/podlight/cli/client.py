"""Sends a command's request to the exporter, or answers it from the ledger itself."""

import re
import time
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args

import click
import msgspec

from podlight.cli.text import print_note
from podlight.config.settings import Settings
from podlight.explain.profile import AttemptProfile
from podlight.explain.sections import AttemptSection, AttemptSections
from podlight.model.cause import CauseKind
from podlight.model.errors import PodlightError
from podlight.model.query import AttemptList, FailedFilter, Sort
from podlight.model.states import State
from podlight.model.summary import Summary
from podlight.tracker.attempt_requests import AbsenceRequest, AttemptsRequest, SectionsRequest
from podlight.tracker.profile_requests import ProfileRequest

if TYPE_CHECKING:
    from podlight.tracker.requests import ApiRequest

T = TypeVar("T")

_CHOICES = {"state": State, "cause": CauseKind, "sort": Sort}
_OPTIONS = {"dag_id": "DAG", "task_id": "TASK", "run_id": "--run", "try_number": "--try"}
_TIMES = {"since": "that began so recently", "until": "that began so early"}


def make_request(**options: object) -> AttemptsRequest:
    """The request for a command's options. An error names the option that is wrong."""
    for name, choices in _CHOICES.items():
        if options.get(name) not in (None, *get_args(choices)):
            raise PodlightError(f"--{name} must be one of {', '.join(get_args(choices))}")
    return convert_options(AttemptsRequest, **options)


def convert_options(kind: type[T], **options: object) -> T:
    """Return a request of any kind. An error names the option that is wrong."""
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        problem, _, name = re.sub("`", "", str(error)).partition(" - at $.")
        problem = "it is not UTF-8 text" if "regex" in problem else problem
        raise PodlightError(f"wrong {_name_option(name)}: {problem}") from None


def _name_option(field: str) -> str:
    return _OPTIONS.get(field, f"--{field.replace('_', '-')}")


def fetch_attempts(settings: Settings, request: AttemptsRequest) -> list[Summary]:
    return fetch_answer(settings, request, AttemptList).attempts


def fetch_sections(settings: Settings, summary: Summary) -> list[AttemptSection]:
    """An older exporter has none, and its attempts are explained without them."""
    ids = msgspec.structs.asdict(summary.attempt)
    request = SectionsRequest(install=summary.install, execution=summary.execution, **ids)
    try:
        return fetch_answer(settings, request, AttemptSections).sections
    except PodlightError as error:
        print_note(f"nothing is shown of this task's history: {error}")
        return []


def fetch_profile(settings: Settings, summary: Summary, required: bool) -> AttemptProfile:
    """An older exporter has none. `fetch_sections` remarks on that."""
    ids = msgspec.structs.asdict(summary.attempt)
    request = ProfileRequest(install=summary.install, execution=summary.execution, **ids)
    try:
        return fetch_answer(settings, request, AttemptProfile)
    except PodlightError:
        if required:
            raise
        return AttemptProfile()


def explain_absence(settings: Settings, request: AttemptsRequest) -> str:
    """Why *request* found nothing: the first of its filters after which no attempt is left."""
    if not (filters := request.filters()):
        return "the ledger is empty"
    # With its last filter it is known to find nothing, which can take a scan to find out again.
    *_, last = filters
    parts = msgspec.structs.asdict(request)
    del parts[last]
    absence = AbsenceRequest(**parts)
    name = fetch_answer(settings, absence, FailedFilter).filter or last
    if name not in filters:
        return "the ledger has no attempt of this token's install"
    wanted = _TIMES.get(name) or f"with {_list_options({name: filters[name]})}"
    passed = dict(takewhile(lambda item: item[0] != name, filters.items()))
    passed.pop("since", None)
    if passed:
        return f"the ledger has attempts with {_list_options(passed)}, but none {wanted}"
    return f"the ledger has no attempt {wanted}"


def _list_options(filters: dict[str, Any]) -> str:
    return ", ".join(f"{_name_option(name)} {value!r}" for name, value in filters.items())


def fetch_answer(settings: Settings, request: "ApiRequest", kind: type[T]) -> T:
    """From the exporter if the settings have its address, and otherwise from the ledger.

    All the requests of one command share a connection.
    """
    context = click.get_current_context()
    if settings.exporter.url:
        from podlight.tracker.client import ApiClient

        client: ApiClient = context.meta.get("api") or ApiClient(settings.exporter)
        context.meta["api"] = client
        return client.fetch(request, kind)
    from podlight.ledger.database import explain_errors, read_ledger

    if "ledger" not in context.meta:
        context.meta["ledger"] = context.with_resource(read_ledger(settings))
    connection = context.meta["ledger"]
    with explain_errors(connection.engine.url):
        try:
            return cast(T, request.answer(connection, settings, time.time()))
        finally:
            connection.rollback()  # A pager can hold the command open for long.
