import json
from datetime import UTC, datetime

import structlog

from podlight.model.log_format import format_json, format_text

RECORD = {"timestamp": datetime(2027, 1, 2, tzinfo=UTC), "level": "info", "event": "a\nb"}


def test_json_is_one_line_with_the_context_and_the_records_own_fields():
    line = format_json({**RECORD, "run_id": "the child's"}, {"run_id": "ours", "dag_id": "etl"})
    assert b"\n" not in line
    assert json.loads(line) == {
        **RECORD,
        "timestamp": "2027-01-02T00:00:00Z",
        "run_id": "the child's",
        "dag_id": "etl",
    }


def test_text_that_is_not_unicode_is_still_written():
    record = {**RECORD, "event": "caf\udce9"}
    assert json.loads(format_json(record, {}))["event"] == "caf?"
    assert format_text(record)[0].endswith(b"caf?")


def test_text_has_the_prefix_on_each_line_and_the_trace_on_the_first():
    assert format_text({**RECORD, "rows": 3}, "etl", "ab12") == [
        b"etl:[2027-01-02T00:00:00.000000Z] {task} INFO - a trace_id=ab12",
        b"etl:b rows=3",
    ]


def test_a_traceback_reads_as_pythons_with_the_cause_first():
    error = ValueError("outer")
    try:
        {}["inner"]
    except KeyError as cause:
        error.__cause__ = cause
    stacks = structlog.tracebacks.ExceptionDictTransformer()((ValueError, error, None))
    lines = format_text({**RECORD, "event": "", "error_detail": stacks})
    assert lines.pop(2).startswith(f'  File "{__file__}", line '.encode())
    assert lines[1:] == [
        b"Traceback (most recent call last):",
        b"KeyError: 'inner'",
        b"The above exception was the direct cause of the following exception:",
        b"Traceback (most recent call last):",
        b"ValueError: outer",
    ]
