import msgspec
import pytest

from podlight.agent.files.discovery import LogId
from podlight.agent.files.tailer import Tailer
from podlight.agent.logs.log import CHUNK_BYTES, ContainerLog, LogPhase
from podlight.agent.logs.stored import StoredLog

ID = LogId("airflow", "load", "uid", "base", 0)
ATTEMPT = ["etl", "load", "run", -1, 1, ""]
ORIGIN = [
    "c",
    "airflow",
    "airflow",
    "n",
    "task",
    "load",
    "uid",
    "base",
    0,
    ATTEMPT,
    "",
    "",
    "",
    "",
    [],
]
VERSION_1 = {
    "id": list(ID),
    "position": [0, 0, [7, 8]],
    "assembly": {
        "last_time": 9,
        "partials": {2: [5, b"start", 1.5, True]},
        "pieces": {b"name": [6, b"piece", 2.5, False]},
        "tracebacks": [[ATTEMPT, [[7, b"Traceback"]], 3.5], [None, [[8, b"Traceback"]], 3.5]],
    },
    "header": b"header",
    "treatment": [ORIGIN, "dedicated", "", True],
    "announced": True,
    "headless": True,
    "closed": True,
}


@pytest.fixture
def log(tmp_path):
    return ContainerLog(ID, Tailer(tmp_path, "0.log", tmp_path / "copies"), 0)


def test_every_field_of_version_1_is_restored_and_saved_as_it_was(log):
    log.restore(msgspec.msgpack.decode(msgspec.msgpack.encode(VERSION_1), type=StoredLog))
    assert (log.phase, log.policy.origin.attempt.task_id) == (LogPhase.WAITING_ENDED, "load")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(log.save())) == VERSION_1
    log.admit()
    assert log.phase is LogPhase.ENDED


def test_a_gap_that_no_attempt_was_told_of_outlasts_a_second_restart(log, tmp_path):
    log.restore(StoredLog(ID, position=(123, 45, ())))
    successor = ContainerLog(ID, Tailer(tmp_path, "0.log", tmp_path / "copies"), 0)
    successor.restore(log.save())
    assert [successor.take_gap(), successor.take_gap()] == [True, False]


@pytest.mark.parametrize("steps", [["ship"], ["end"], ["admit", "admit"], ["admit", "end", "end"]])
def test_a_transition_out_of_turn_is_refused(log, steps):
    for step in steps[:-1]:
        getattr(log, step)()
    with pytest.raises(RuntimeError, match="cannot go from"):
        getattr(log, steps[-1])()


@pytest.mark.parametrize(
    "batch_bytes", [CHUNK_BYTES * 2 // 5, CHUNK_BYTES * 4 // 5, CHUNK_BYTES * 9]
)
def test_a_backlog_is_read_in_sizes_that_leave_no_batch_half_empty(tmp_path, batch_bytes):
    (tmp_path / "0.log").write_bytes((b"x" * 99 + b"\n") * (CHUNK_BYTES // 25))
    log = ContainerLog(ID, Tailer(tmp_path, "0.log", tmp_path / "copies"), 0)
    log.tailer.refresh()
    log.size_next_read(len(log.read(final=False)) / batch_bytes)
    size = len(log.read(final=False))
    log.tailer.close()
    assert CHUNK_BYTES * 0.9 < size <= CHUNK_BYTES * 1.5
    assert size < batch_bytes or size % batch_bytes > batch_bytes / 2
