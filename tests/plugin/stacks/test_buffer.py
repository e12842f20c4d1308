import os
from contextlib import closing

from podlight_airflow.stacks import buffer
from podlight_airflow.stacks.buffer import (
    FileReceiver,
    SampleReader,
    SampleWriter,
    SharedFiles,
    StackSample,
    ThreadSample,
)


def test_files_are_taken_only_from_the_task_and_a_late_reader_gets_the_latest_samples():
    files = SharedFiles.create()
    with closing(FileReceiver()) as receiver:
        files.send(receiver.address)
        assert receiver.receive(os.getpid() + 1_000_000) is None
        files.send(receiver.address)
        _, received = receiver.receive(os.getpid())
    writer, reader = SampleWriter(files.samples), SampleReader(received.samples)
    for at in range(200):
        writer.write(StackSample(at, 0, 0, 0, [ThreadSample(1, 1, 0, ())]))
    assert [one.at for one in reader.read()] == [*range(76, 200)]
    os.pwrite(files.samples, b"\xff" * 8, 0)
    os.ftruncate(files.samples, 8)
    assert reader.read() == []
    files.close()
    received.close()


def test_the_sampler_keeps_the_gil_only_while_a_dump_is_announced(monkeypatch):
    waits = []
    monkeypatch.setattr(buffer._libc_with_gil, "usleep", waits.append)
    with closing(SharedFiles.create()) as files:
        writer, reader = SampleWriter(files.samples), SampleReader(files.samples)
        with reader.announce_dump():
            writer.write(StackSample(1, 0, 0, 0, [ThreadSample(1, 1, 0, ())]))
            writer.wait_for_dump()
        writer.wait_for_dump()
        assert (len(waits), len(reader.read())) == (1, 1)
