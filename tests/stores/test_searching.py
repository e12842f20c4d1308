import json

import msgspec
import pytest

from podlight.config.settings import Settings
from podlight.model.attempt import AttemptId
from podlight.model.log_format import format_json
from podlight.stores.loki.reader import format_query
from podlight.stores.readers import open_reader
from podlight.stores.reading import LineSource, StoredLine
from podlight.stores.searching import MAX_PAGE_LINES, InstallsReader, search_lines, take_page
from podlight.stores.splunk.search import format_text_filter
from tests.stores.sample import KINDS, SECOND, START, make_origin, open_store, write

END = START + 3600 * SECOND
ODD = [
    'say "hi"',
    "C:\\temp\\x",
    "100%_done",
    "a.*b",
    "x' OR 1=1 --",
    '"} | delete',
    "`macro` $token$",
    "größe 日本",
    "(a|b)[0]",
    "\\E",
]


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    with open_store(request.param, tmp_path) as opened:
        yield opened


def search(settings, text):
    found = search_lines(open_reader(settings), {"install": "airflow"}, text, START, END)
    return [line.text for line in found]


def test_an_exception_and_a_field_are_found_as_they_are_shown(store):
    stack = {"exc_type": "ValueError", "exc_value": 'no "größe"', "frames": []}
    records = [{"error_detail": [stack]}, {"rows": 15}, {"table": "orders"}]
    lines = [format_json({"level": "error", "event": "x", **one}, {}).decode() for one in records]
    write(store[0], lines)
    for text, line in zip(('ValueError: no "größe"', "rows=15", "table=ord"), lines, strict=True):
        assert search(store[0], text) == [line]
    assert search(store[0], "KeyError: no") == []


def test_the_text_stays_text_and_is_found_in_plain_and_json_lines(store):
    forms = {
        text: [
            f"plain {text}.",
            *(json.dumps({"level": "info", "event": text}, ensure_ascii=one) for one in (0, 1)),
        ]
        for text in ODD
    }
    decoys = ["aXXb", "100 percent done", "a0", 'SAY "HI"']
    write(store[0], [*decoys, *(line for some in forms.values() for line in some)])
    for text, lines in forms.items():
        assert search(store[0], text) == lines


@pytest.mark.parametrize("kind", ["loki", "splunk"])
def test_the_store_sends_only_the_lines_that_hold_it(kind, tmp_path):
    with open_store(kind, tmp_path) as (settings, server):
        write(settings, [f"row {number}" for number in range(300)])
        assert search(settings, "ow 299") == ["row 299"]
        assert server.served == 1


def test_the_ids_that_every_record_has_do_not_match(store):
    lines = [
        json.dumps({"level": "info", "event": one, "task_id": "load"}) for one in ("x", "load")
    ]
    write(store[0], lines)
    assert search(store[0], "load") == lines[1:]


def test_the_queries_quote_the_text():
    assert format_query({"dag_id": "d"}, ('"}',)).endswith('} |= "\\"}" | dag_id="d"')
    assert format_query({}, ("a.b", "c|")).endswith('} |~ "a\\\\.b|c\\\\|"')
    assert format_text_filter(('a"`$*',)) == r'where match(_raw, "a\\x22\\x60\\x24\\x2a")'


def test_a_teams_installs_are_read_as_one_log(store):
    for at, name in enumerate(["a", "b", "other", "a"]):
        origin = make_origin(AttemptId("etl", "load", "r", -1, 1), install=name)
        write(store[0], [f"{name} {at}"], start=START + at * SECOND, origin=origin)
    given = msgspec.to_builtins(store[0]) | (
        {"max_searches": 1} if hasattr(store[0], "index") else {}
    )
    settings = msgspec.convert({type(store[0]).__name__.lower(): given}, Settings)
    reader = InstallsReader(settings, ["a", "b"], None)
    assert [line.text for line in reader.read({}, START, END)] == ["a 0", "b 1", "a 3"]
    assert list(reader.read({"install": "other"}, START, END)) == []


def test_a_page_ends_between_two_times_and_is_bounded():
    source = LineSource.from_fields({})
    lines = [StoredLine(time, "x", source) for time in (1, 2, 2, 3)]
    assert take_page(lines, 2) == (lines[:3], 3)
    assert take_page(lines, 4) == (lines, None)
    page, next_start = take_page([lines[0]] * (3 * MAX_PAGE_LINES), 10)
    assert (len(page), next_start) == (2 * MAX_PAGE_LINES + 1, 2)
    assert "more lines have this timestamp" in page[-1].text
