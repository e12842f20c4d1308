import os
import threading

import pytest

from podlight.model.attempt import AttemptId
from podlight.model.console import MARKER, MAX_WRITE
from podlight_airflow.console import AttemptConsole
from tests.plugin.consoles import Printed

ATTEMPT = AttemptId("etl", "load", "manual__1", -1, 1)


def capture(write, alone=False, blocking=True):
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)

    def run():
        write(AttemptConsole(ATTEMPT, alone, writing))
        os.close(writing)

    threading.Thread(target=run).start()
    with open(reading, "rb") as pipe:
        return pipe.read()


def test_alone_a_line_of_any_length_is_bare():
    line = b"x" * 100_000
    assert capture(lambda console: console.write_line(line), alone=True) == line + b"\n"


def test_alone_a_line_that_looks_like_a_record_is_framed():
    line = MARKER + b"hello null\tscheduler"
    printed = Printed(capture(lambda console: console.write_line(line), alone=True))
    assert (printed.hellos, printed.lines(task_id="load")) == ([], [line.decode()])


@pytest.mark.parametrize("size", [*range(4040, 4050), 100_000])
def test_no_write_to_a_shared_console_is_too_long_to_be_atomic(size):
    data = capture(lambda console: console.write_line(b"x" * size))
    assert max(map(len, data.splitlines(keepends=True))) <= MAX_WRITE
    assert Printed(data).lines() == ["x" * size]


def test_a_full_console_that_does_not_block_loses_nothing():
    line = b"x" * 2_000_000
    assert capture(lambda console: console.write_line(line), True, blocking=False) == line + b"\n"


def test_a_console_that_no_one_reads_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    AttemptConsole(ATTEMPT, False, writing).write_line(b"lost")
    with pytest.raises(BrokenPipeError):
        os.write(writing, b"so it was")
    os.close(writing)
