"""A Java stack trace is one event, wherever the reads divide it."""

import pytest

from podlight.agent.lines.assembly import Assembly
from podlight.agent.lines.table import Lines

TRACE = [
    b"org.apache.spark.SparkException: Job aborted",
    b"Driver stacktrace:",
    b"\tat org.apache.spark.Task.run(Task.scala:139)",
    b"\tSuppressed: java.io.IOException: closed",
    b"\t\tat java.io.File.close(File.java:1)",
    b"Caused by: java.lang.OutOfMemoryError: Java heap space",
    b"\tat java.util.Arrays.copyOf(Arrays.java:3537)",
    b"\t... 12 more",
]
OTHER = [b'Exception in thread "main" scala.Oops', b"\tat Main.main(Main.scala:1)"]
PYTHON = [b"Traceback (most recent call last):", b'  File "job.py", line 1', b"KeyError: 1"]
PLAIN = [b"27/01/02 12:00:%02d INFO Executor: running" % second for second in range(12)]
LINES = [*PLAIN, *TRACE, *OTHER, b"\tindented", b"", *PYTHON, *PLAIN]


def assemble(size, java):
    assembly, now, results = Assembly(), 1_800_000_000, []
    timed = [(now * 10**9 + 1000 * at, text) for at, text in enumerate(LINES)]
    for start in range(0, len(timed), size):
        lines = Lines.of(timed[start : start + size])
        results.append(assembly.feed(lines, "plain", None, now, java=java))
    results.append(assembly.flush("plain", None, now + 1, everything=False, java=java))
    return [text for one in results for lines in one.lines.values() for _, text in lines.pairs()]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 16, 100])
def test_each_trace_is_one_event(size):
    trace, other, python = (b"\n".join(one) for one in (TRACE, OTHER, PYTHON))
    assert assemble(size, java=True) == [*PLAIN, trace, other, b"\tindented", b"", python, *PLAIN]


def test_other_logs_are_not_searched_for_them():
    assert set(TRACE) <= set(assemble(100, java=False))
