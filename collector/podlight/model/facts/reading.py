"""Reads and checks facts that came from elsewhere. A task can print any fact about its attempt.

Long texts are cut. A fact with a number or a name that no source could have given is skipped.
"""

import re
from collections import Counter
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta
from msgspec.structs import astuple

from podlight.model.attempt import is_valid_attempt
from podlight.model.facts import VERSION, ConsoleBody, Fact
from podlight.model.facts.launch import Attached, Launched, Relayed

_INSTALL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_CLOCK_ERROR = 86400

_MAX_TEXT = 1000
_MAX_ITEMS = 100
_MAX_LINE_BYTES = 4 << 20
_NAMES = ("namespace", "name", "uid", "node", "pod_uid", "launch_id", "container", "ti_id")
_MAX_NAME = 253
"""Kubernetes' own limit. A longer name is refused, where any other text is cut."""
_TAGS = 50
_DATES = ("logical_date", "run_after", "data_interval")
"""A user chooses these, so they may be far from now."""
_TIMES = ("since", "start_date", "end_date")
"""These are times too, like every field that is named `at` or `*_at`."""
_CODES = ("code", "exit_code", "signal", "max_tries", "map_index")
_REQUESTED = ("cores", "gpus", "memory_bytes", "memory_limit_bytes", "revision")
"""Kubernetes accepts any 64-bit number for these."""
_PROCESS_TIMES = ("started_at", "executing_at", "ended_at", "start_date", "end_date")
_RECENT_TIMES = {
    kind: [
        name
        for name in kind.__struct_fields__
        if name in (*_PROCESS_TIMES, "sampled_at", "launched_at", "attached_at")
    ]
    for kind in get_args(ConsoleBody)
}


def _find_range(field: str) -> Meta:
    if field in _DATES:
        return Meta(ge=-30_000_000_000, le=30_000_000_000)
    if field in _TIMES or field == "at" or field.endswith("_at"):
        return Meta(ge=0, le=30_000_000_000)
    if field in _CODES:
        return Meta(ge=-(2**31), le=2**32)
    return Meta(ge=0, le=2**63 - 1 if field in _REQUESTED else 2**50)


@cache
def _add_limits(kind: Any, field: str = "") -> Any:
    """Return a type of the same form as *kind* that limits every text, number and collection.

    So a new field or kind of fact is checked without a line here, and msgspec does the checking.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is str:
        return Annotated[str, Meta(max_length=_MAX_NAME if field in _NAMES else _MAX_TEXT)]
    if kind in (int, float):
        return Annotated[kind, _find_range(field)]
    if origin is UnionType:
        return reduce(or_, (_add_limits(one, field) for one in arguments))
    if origin in (tuple, dict):
        inner = origin[tuple(_add_limits(one, field) for one in arguments)]
        if origin is tuple and ... not in arguments:
            return inner
        return Annotated[inner, Meta(max_length=_TAGS if field == "tags" else _MAX_ITEMS)]
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        config = kind.__struct_config__
        fields = [
            (one.name, _add_limits(one.type, one.name), None)
            for one in msgspec.structs.fields(kind)
        ]
        return msgspec.defstruct(
            kind.__name__, fields, tag=config.tag, array_like=config.array_like, gc=False
        )
    return kind


_FACTS = msgspec.json.Decoder(Fact)
_LIMITED_FACTS = msgspec.json.Decoder(_add_limits(Fact))
_UNREADABLE = (ValueError, msgspec.MsgspecError, RecursionError, OverflowError)
_NUL = b"\\u0000"


class _Versioned(msgspec.Struct):
    version: int = VERSION


def read_facts(body: bytes, now: float) -> tuple[list[Fact], Counter[str]]:
    """Return the facts in JSON lines, and how many lines were `invalid` or `too_new`."""
    skipped: Counter[str] = Counter()
    if (facts := _decode_if_clean(body)) is None:
        facts = []
        for line in filter(bytes.strip, body.split(b"\n")):
            try:
                facts += _decode_if_clean(line) or [_decode_and_cut(line)]
            except _UNREADABLE:
                skipped["too_new" if _read_version(line) > VERSION else "invalid"] += 1

    installs = set(filter(_INSTALL.fullmatch, {fact.install for fact in facts}))
    attempts = set(filter(is_valid_attempt, {fact.attempt for fact in facts if fact.attempt}))
    kept, latest = [], now + _CLOCK_ERROR
    for fact in facts:
        if (
            fact.version <= VERSION
            and fact.install in installs
            and 0 < fact.at < latest
            and (fact.attempt in attempts if fact.attempt else fact.pod)
            and (type(fact.body) not in _RECENT_TIMES or _is_plausible_report(fact, now))
        ):
            kept.append(fact)
        else:
            skipped["too_new" if fact.version > VERSION else "invalid"] += 1
    return kept, skipped


def _decode_if_clean(lines: bytes) -> list[Fact] | None:
    """Decode all the lines at once, unless any of them is malformed or passes a limit."""
    try:
        _LIMITED_FACTS.decode_lines(lines)
        return None if _NUL in lines else _FACTS.decode_lines(lines)
    except _UNREADABLE:
        return None


def _decode_and_cut(line: bytes) -> Fact:
    if len(line) > _MAX_LINE_BYTES:
        raise ValueError
    fact = _FACTS.decode(line)
    if fact.pod and "\0" in "".join(astuple(fact.pod)):
        raise ValueError
    fields = msgspec.to_builtins(fact)
    line = msgspec.json.encode({**fields, "body": _cut_texts(fields["body"])})
    _LIMITED_FACTS.decode(line)
    return _FACTS.decode(line)


def _cut_texts(value: Any, field: str = "") -> Any:
    """Cut long texts and collections short, and remove the NULs that PostgreSQL cannot store."""
    if isinstance(value, str):
        return value[:_MAX_TEXT].replace("\0", "")
    if isinstance(value, dict):
        items = list(value.items())[:_MAX_ITEMS]
        return {_cut_texts(name): _cut_texts(one, name) for name, one in items}
    if isinstance(value, list | tuple):
        return [_cut_texts(one) for one in value[: _TAGS if field == "tags" else _MAX_ITEMS]]
    return value


def _is_plausible_report(fact: Fact, now: float) -> bool:
    """Whether a process could have printed this, at about this time."""
    body = fact.body
    for name in _RECENT_TIMES[type(body)]:
        at = getattr(body, name)
        if at is not None and not 1e9 < at < now + _CLOCK_ERROR:
            return False
    if isinstance(body, Launched):
        return bool(fact.attempt and body.launch_id)
    return bool(fact.attempt and body.pod_uid) if isinstance(body, Attached | Relayed) else True


def _read_version(line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_Versioned).version
    except (msgspec.DecodeError, ValueError, RecursionError):
        return VERSION
