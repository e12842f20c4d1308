"""Reads facts that came from elsewhere. A task can print any fact about its own attempt."""

import re
from collections import Counter
from typing import TypeVar

import msgspec
from msgspec.structs import astuple, replace

from podlight.model.attempt import AttemptId
from podlight.model.facts import VERSION, Fact
from podlight.model.facts.task import Ended, Started

Report = TypeVar("Report", Started, Ended)

_ID_LENGTH = 250
"""Airflow's own limit."""
_TEXT_LENGTH = 1000
_TAGS = 50
_INSTALL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_TIMES = ("started_at", "executing_at", "ended_at")
_CLOCK_ERROR = 86400
_decode = msgspec.json.Decoder(Fact).decode


class _Versioned(msgspec.Struct):
    version: int = VERSION


def read_facts(body: bytes, now: float) -> tuple[list[Fact], Counter[str]]:
    """The facts in JSON lines, and how many lines were `invalid` or `too_new`."""
    facts = []
    skipped: Counter[str] = Counter()
    for line in filter(bytes.strip, body.split(b"\n")):
        try:
            facts.append(_check(_decode(line), now))
        except (msgspec.DecodeError, ValueError, RecursionError):
            skipped["too_new" if _read_version(line) > VERSION else "invalid"] += 1
    return facts, skipped


def _read_version(line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_Versioned).version
    except (msgspec.DecodeError, ValueError, RecursionError):
        return VERSION


def is_plausible(attempt: AttemptId) -> bool:
    """Whether Airflow could have made this attempt, and so any database can hold it."""
    dag_id, task_id, run_id, map_index, try_number, loop = astuple(attempt)
    return bool(
        0 < len(dag_id) <= _ID_LENGTH
        and 0 < len(task_id) <= _ID_LENGTH
        and 0 < len(run_id) <= _ID_LENGTH
        and len(loop) <= _ID_LENGTH
        and "\0" not in dag_id + task_id + run_id + loop
        and -1 <= map_index < 2**31
        and 0 <= try_number < 2**31
    )


def _check(fact: Fact, now: float) -> Fact:
    if not (
        fact.version <= VERSION
        and _INSTALL.fullmatch(fact.install)
        and 0 < fact.at < now + _CLOCK_ERROR
        and (is_plausible(fact.attempt) if fact.attempt else fact.pod)
        and not (fact.pod and "\0" in "".join(astuple(fact.pod)))
    ):
        raise ValueError
    if isinstance(fact.body, Started):
        return replace(fact, body=_bound(fact.body, now))
    if isinstance(fact.body, Ended):
        return replace(fact, body=_bound(fact.body, now))
    return fact


def _bound(report: Report, now: float) -> Report:
    """With its texts cut short. Figures that no process could have are refused."""
    changes: dict[str, object] = {}
    for name, value in zip(report.__struct_fields__, astuple(report), strict=True):
        if not value and name != "started_at":
            continue
        if isinstance(value, str):
            if len(value) > _TEXT_LENGTH or "\0" in value:
                changes[name] = value[:_TEXT_LENGTH].replace("\0", "")
        elif name == "tags":
            changes[name] = tuple(tag[:_ID_LENGTH].replace("\0", "") for tag in value[:_TAGS])
        elif name in _TIMES:
            if not 1e9 < value < now + _CLOCK_ERROR:
                raise ValueError
        elif name in ("cpu_seconds", "peak_rss_bytes"):
            if not 0 <= value < 2**50:
                raise ValueError
        elif any(abs(one) > 3e10 for one in (value if isinstance(value, tuple) else (value,))):
            raise ValueError
    return replace(report, **changes) if changes else report
