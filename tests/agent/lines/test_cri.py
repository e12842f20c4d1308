from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podlight.agent.lines.cri import cut_record, parse_chunks, parse_record
from podlight.agent.lines.table import CORRUPT, PARTIAL, STDERR, SUSPECT

NOON = int(datetime(2027, 1, 2, 12, tzinfo=UTC).timestamp()) * 10**9


@pytest.mark.parametrize(
    ("time", "nanos"),
    [
        (b"2027-01-02T12:00:00Z", 0),
        (b"2027-01-02T12:00:01.5Z", 1_500_000_000),
        (b"2027-01-02T12:00:59.12345678Z", 59_123_456_780),
        (b"2027-01-02T17:30:00.000000001+05:30", 1),
        (b"2027-01-01T23:00:00.25-13:00", 250_000_000),
    ],
)
def test_any_offset_and_fraction_is_read(time, nanos):
    (lines,) = parse_chunks([time + b" stdout F text\n"])
    assert lines.pairs() == [(NOON + nanos, b"text")]


def test_the_stream_and_the_tag_become_flags():
    assert parse_record(b"2027-01-02T12:00:00Z stderr P:x  a ") == (NOON, b" a ", STDERR | PARTIAL)


@pytest.mark.parametrize("record", [b"", b"plain text", b"2027-13-02T12:00:00Z stdout F month"])
def test_a_corrupt_record_is_kept_whole(record):
    time, text, flags = parse_record(record)
    assert (time, text, flags & CORRUPT) == (0, record, CORRUPT)


def test_an_overlong_record_is_cut_into_a_partial_and_a_rest():
    start, header = cut_record(b"2027-01-02T12:00:00Z stdout F long")
    assert start == b"2027-01-02T12:00:00Z stdout P long\n"
    assert header == b"2027-01-02T12:00:00Z stdout F "


FRAGMENTS = [
    b"\t \t",
    b"@podlight1 ",
    b"piece",
    b"\t",
    b" ",
    b"\r",
    b"\0",
    b"\xc3",
    b"\xa9",
    b"call last):",
]


@st.composite
def records(draw):
    minute = draw(st.sampled_from([b"2027-01-02T12:00", b"2027-01-02T12:01", b"2028-02-29T23:59"]))
    fraction = draw(st.text("0123456789", max_size=10)).encode()
    record = b"%b:%02d%b%b %b %b %b" % (
        minute,
        draw(st.integers(0, 59)),
        b"." + fraction if fraction else b"",
        draw(st.sampled_from([b"Z", b"Z", b"+05:30", b"-08:00"])),
        draw(st.sampled_from([b"stdout", b"stderr"])),
        draw(st.sampled_from([b"F", b"F", b"P", b"F:x"])),
        b"".join(draw(st.lists(st.sampled_from(FRAGMENTS), max_size=4))),
    )
    at = draw(st.integers(0, len(record)))
    damage = draw(st.sampled_from([None, None, b"", b"x", b"7", b" ", b"Z", b"\xff"]))
    if damage is None:
        return record
    return record[:at] + damage + record[at + 1 :] * draw(st.booleans())


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.lists(records(), min_size=1, max_size=6), min_size=1, max_size=3))
def test_parsing_by_the_chunk_agrees_with_parsing_by_the_record(chunks):
    parsed = parse_chunks([b"".join(record + b"\n" for record in chunk) for chunk in chunks])
    for chunk, lines in zip(chunks, parsed, strict=True):
        expected = [parse_record(record) for record in chunk]
        assert lines.pairs() == [(time, text) for time, text, _ in expected]
        for at, (_, text, flags) in enumerate(expected):
            assert lines.flags[at] | SUSPECT == flags | SUSPECT
            assert lines.flags[at] & SUSPECT or text.decode(errors="replace").encode() == text
