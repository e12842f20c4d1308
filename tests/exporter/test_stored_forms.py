"""What the exporter writes into the ledger's blobs keeps its form, whatever its classes become."""

import msgspec
import sqlalchemy as sa

from podlight.ledger import schema
from podlight.tracker.message import Message, Text, decode_message, encode_message
from podlight.tracker.notices.notice import Notice, decode_notice, encode_notice
from tests.support.facts import PodFacts, make_attempt

ATTEMPT = ["etl", "load", "r1", -1, 1, ""]


def test_a_message_is_an_array():
    message = Message("title", "info", [Text("text", "link")], "<p>")
    stored = encode_message(message)
    assert msgspec.msgpack.decode(stored) == ["title", "info", [["text", "link"]], "<p>"]
    assert decode_message(stored) == message


def test_a_notice_is_an_array():
    notice = Notice("failed", "pay", make_attempt(), "ann", ("tag",), "cause", ["line"], "link")
    stored = encode_notice(notice)
    expected = ["failed", "pay", ATTEMPT, "ann", ["tag"], "cause", ["line"], "link", *[""] * 4]
    assert msgspec.msgpack.decode(stored) == expected
    assert decode_notice(stored) == notice


def test_counters_and_closing_lines_are_arrays(in_process):
    in_process.merge(PodFacts().whole())
    with in_process.ledger.read() as connection:
        series = connection.scalar(sa.select(schema.tallies.c.tally).filter_by(task_id="load"))
        payload = connection.scalar(sa.select(schema.outbox.c.payload))
    touched_at, totals, new_since, gauges, run, credits = msgspec.msgpack.decode(series)
    success = "podlight_task_attempts_total", "success"
    assert (touched_at, totals[success], new_since[success]) == (in_process.now, 1, in_process.now)
    assert (gauges["podlight_task_last_duration_seconds"], run, credits) == (13, "r1", {})
    origin, lines = msgspec.msgpack.decode(payload)
    assert (origin[1:5], origin[9]) == (["airflow", "airflow", "", "exporter"], ATTEMPT)
    assert lines[0][0] == in_process.now * 1e9
