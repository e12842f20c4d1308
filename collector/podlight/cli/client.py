"""Puts a command's question to the exporter, or to the ledger itself."""

import re
import time
from itertools import takewhile
from typing import TypeVar, cast, get_args

import msgspec

from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.model.cause import CauseKind
from podlight.model.errors import PodlightError
from podlight.model.query import Absence, Answer, Query, Sort
from podlight.model.states import State
from podlight.model.summary import Summary
from podlight.tracker.requests import AdviceQuestion, ReportQuestion

T = TypeVar("T")

_CHOICES = {"state": State, "cause": CauseKind, "sort": Sort}
_OPTIONS = {"dag_id": "DAG", "task_id": "TASK", "run_id": "--run", "try_number": "--try"}


class _Refusal(msgspec.Struct):
    description: str


def make_query(**parts: object) -> Query:
    for name, choices in _CHOICES.items():
        if parts.get(name) not in (None, *get_args(choices)):
            raise PodlightError(f"--{name} must be one of {', '.join(get_args(choices))}")
    try:
        return msgspec.convert(parts, Query)
    except msgspec.ValidationError as error:
        problem, _, name = re.sub("`", "", str(error)).partition(" - at $.")
        problem = "it is not UTF-8 text" if "regex" in problem else problem
        raise PodlightError(f"wrong {_name_option(name)}: {problem}") from None


def _name_option(field: str) -> str:
    return _OPTIONS.get(field, f"--{field.replace('_', '-')}")


def ask_ledger(settings: Settings, query: Query) -> list[Summary]:
    if settings.exporter.url:
        return _ask_exporter(settings, "/v1/attempts", query, Answer).attempts
    from podlight.ledger.database import read_ledger
    from podlight.ledger.queries import find_attempts

    with read_ledger(settings) as connection:
        return find_attempts(connection, query)


def explain_absence(settings: Settings, query: Query) -> str:
    """Of a *query* that found nothing: the first of its filters after which nothing is left."""
    filters = query.filters()
    if not filters:
        return "the ledger is empty"
    if not (name := _ask_absence(settings, query).filter):
        return "the ledger had no such attempt until now"
    if name not in filters:
        return "the ledger has no attempt of this token's install"
    wanted = "that began so recently" if name == "since" else f"with {_show({name: filters[name]})}"
    if passed := dict(takewhile(lambda item: item[0] != name, filters.items())):
        return f"the ledger has attempts with {_show(passed)}, but none {wanted}"
    return f"the ledger has no attempt {wanted}"


def _ask_absence(settings: Settings, query: Query) -> Absence:
    if settings.exporter.url:
        return _ask_exporter(settings, "/v1/absence", query, Absence)
    from podlight.ledger.database import read_ledger
    from podlight.ledger.queries import find_absence

    with read_ledger(settings) as connection:
        return find_absence(connection, query)


def _show(filters: dict[str, str | float]) -> str:
    return ", ".join(f"{_name_option(name)} {value!r}" for name, value in filters.items())


def ask_tracker(
    settings: Settings, path: str, question: ReportQuestion | AdviceQuestion, kind: type[T]
) -> T:
    if settings.exporter.url:
        return _ask_exporter(settings, path, question, kind)
    from podlight.ledger.database import read_ledger

    with read_ledger(settings) as connection:
        return cast(T, question.answer(connection, settings, time.time()))


def _ask_exporter(settings: Settings, path: str, query: msgspec.Struct, kind: type[T]) -> T:
    from podlight.net.client import Client

    exporter = settings.exporter
    client = Client(
        Endpoint(
            url=exporter.url,
            token=exporter.token,
            token_file=exporter.token_file,
            ca_file=exporter.ca_file,
            timeout_seconds=120,
        )
    )
    parts = msgspec.structs.asdict(query)
    given = {name: str(value) for name, value in parts.items() if value is not None}
    reply = client.request("GET", path, query=given)
    if reply.status == 401:
        raise PodlightError(f"{client.url} needs a valid token: set PODLIGHT_EXPORTER__TOKEN")
    try:
        if reply.status == 200:
            return msgspec.json.decode(reply.data, type=kind)
        why = msgspec.json.decode(reply.data, type=_Refusal).description
    except (msgspec.DecodeError, UnicodeError):
        why = "is it a Podlight exporter, of this version?"
    raise PodlightError(f"{client.url} answered {reply.status}: {why}")
