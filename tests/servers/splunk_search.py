"""The part of Splunk's search language that the stand-in knows, with its traps.

A term matches without regard to case, and `*` is always a wildcard. `name::value` sees indexed
fields alone. Everywhere else a field also has the values that its event's text gives that name.
"""

import json
import re
from decimal import Decimal

import msgspec

_STRING = r'"(?:[^"\\]|\\["\\])*"'
_INDEX = rf"index=({_STRING}|\*)"
_TERM = r"(NOT )?(\w+)::([\w.*-]+)"
_EQUAL = rf"(\w+)=({_STRING})"
_IN_TEXT = re.compile(r'"(\w+)": ?("(?:[^"\\]++|\\.)*"|-?\d+)|\b(\w+)=([^\s",]+)')


def export(entries, form):
    """The reply's body, and how many rows it has."""
    if form.get("output_mode") != "json":
        raise ValueError("this stand-in writes only JSON")
    search, *commands = re.findall(rf'(?:{_STRING}|[^"|])+', form.get("search", ""))
    start, end = (int(Decimal(form[name]) * 10**9) for name in ("earliest_time", "latest_time"))
    matches = _compile(search.strip())
    # Newest first, and among equal times in the order least helpful to a reader.
    found = [one for one in reversed(entries) if start <= one.time < end and matches(one.fields)]
    rows = [_to_row(entry) for entry in sorted(found, key=lambda entry: -entry.time)]
    for command in commands:
        rows = _run(command.strip(), rows)
    replies = [{"preview": True, "offset": 0, "result": row} for row in rows[-1:]]
    replies += ({"preview": False, "offset": at, "result": row} for at, row in enumerate(rows))
    replies.append({"preview": False, "lastrow": True} if not rows else replies.pop())
    replies[-1]["lastrow"] = True
    return msgspec.json.Encoder().encode_lines(replies), len(rows)


def _unquote(text):
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


def _wildcard(text):
    return re.compile(".*".join(map(re.escape, text.split("*"))), re.I | re.S).fullmatch


def _compile(search):
    if not re.fullmatch(rf"search \({_INDEX}(?: OR {_INDEX})*\)(?: {_TERM})*", search):
        raise ValueError(f"Error in 'search' command: {search}")
    indexes = [_wildcard(_unquote(one)) for one in re.findall(_INDEX, search)]
    terms = [(bool(no), name, _wildcard(value)) for no, name, value in re.findall(_TERM, search)]
    verdicts = {}

    def matches(fields):
        shared = fields.maps[1]
        if id(shared) not in verdicts:
            verdicts[id(shared)] = any(index(shared["index"]) for index in indexes) and all(
                bool(name in shared and fits(shared[name])) != no for no, name, fits in terms
            )
        return verdicts[id(shared)]

    return matches


def _to_row(entry):
    own, shared = entry.fields.maps
    row = {**shared, **own, "_raw": entry.line, "_time": f"{entry.time // 10**6 / 1000:.3f}"}
    for key, literal, word, bare in _IN_TEXT.findall(entry.line):
        name = key or word
        value = json.loads(literal) if "\\" in literal else literal.strip('"') or bare
        if not name.startswith("_"):
            row[name] = [value, *_values(row, name)] if name in row else value
    return row


def _values(row, name):
    value = row.get(name, [])
    return value if isinstance(value, list) else [value]


def _run(command, rows):
    if re.fullmatch(rf"where {_EQUAL}(?: AND {_EQUAL})*", command, re.S):
        for name, text in re.findall(_EQUAL, command, re.S):
            value = _unquote(text)
            rows = [row for row in rows if row.get(name) == value or value in _values(row, name)]
        return rows
    if found := re.fullmatch(rf"where match\(_raw, ({_STRING})\)", command):
        return [row for row in rows if re.search(_unquote(found[1]), row["_raw"])]
    if found := re.fullmatch(r"sort (\d+ )?_time", command):
        return sorted(rows, key=lambda row: row["_time"])[: int(found[1] or 10_000) or None]
    if found := re.fullmatch(r"head (\d+)", command):
        return rows[: int(found[1])]
    if re.fullmatch(r"table( \w+)+", command):
        names = command.split()[1:]
        return [{name: row[name] for name in names if name in row} for row in rows]
    raise ValueError(f"Unknown search command: {command}")
