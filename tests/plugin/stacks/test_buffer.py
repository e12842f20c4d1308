import os
from contextlib import closing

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
    assert [one.at for one in reader.read()] == [*range(140, 200)]
    os.pwrite(files.samples, b"\xff" * 8, 0)
    os.ftruncate(files.samples, 8)
    assert reader.read() == []
    for fd in (*files, *received):
        os.close(fd)
