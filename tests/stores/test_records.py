from datetime import UTC, datetime

import pytest

from podlight.stores.reading import SECOND, LineSource, StoredLine
from podlight.stores.records import parse_records

STORED = datetime(2001, 9, 9, 1, 46, 40, tzinfo=UTC)
NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


def parse(*texts):
    lines = [StoredLine(10**9 * SECOND, text, LineSource.from_fields({})) for text in texts]
    return [record for _, record in parse_records(lines)]


def test_json_keeps_its_own_fields_but_not_the_context():
    text = '{"timestamp":"2027-01-02T12:00:00Z","level":"info","event":"hi","n":1,"dag_id":"etl"}'
    assert parse(text) == [{"timestamp": NOON, "level": "info", "event": "hi", "n": 1}]


@pytest.mark.parametrize("prefix", ["", "etl-load-2027-01-02T00:00:00-1:"])
def test_text_loses_its_prefix_and_lends_its_level_to_further_lines(prefix):
    head = "[2027-01-02T14:00:00.000+0200] {task.py:7} ERROR - failed"
    assert parse(prefix + head, f"{prefix}Traceback\n{prefix}  File") == [
        {"timestamp": NOON, "event": "failed", "level": "error", "logger": "task.py:7"},
        {
            "timestamp": STORED,
            "event": "Traceback\n  File",
            "level": "error",
            "logger": "task.py:7",
        },
    ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"event": "a user\'s own JSON"}',
        '{"event": "x", "level": "info", "error_detail": [{"frames": 1}]}',
        '{"event": "\\ud800", "level": "info"}',
        pytest.param('{"a":' * 100_000, id="deep"),
    ],
)
def test_anything_else_stays_text(text):
    assert parse(text) == [{"timestamp": STORED, "event": text}]


@pytest.mark.parametrize("stamp", ["null", "5", '"soon"', '"0001-01-01T00:00:00+05:00"'])
def test_a_bad_timestamp_gives_way_to_the_stored_one(stamp):
    (record,) = parse(f'{{"event": 5, "level": "info", "timestamp": {stamp}}}')
    assert (record["timestamp"], record["event"]) == (STORED, "5")
