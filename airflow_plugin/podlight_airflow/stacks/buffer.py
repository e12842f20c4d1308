"""Carries samples from a task's process to its parent, through memory that outlives the task."""

import _socket
import ctypes
import fcntl
import mmap
import os
import resource
import struct
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import msgspec

SAMPLE_NOW = 1
DESCRIBE_WAIT = 1 << 32
"""The parent asks for one of these by adding it to the `wake` counter."""

_SLOTS = 128
_SLOT_BYTES = 64 << 10
"""Only the pages that are written take memory."""
_NUMBER = struct.Struct("Q")
_DUMP_FLAG = _NUMBER.size
"""The offset of a byte that is set while the parent asks for a dump."""
_DUMP_WAIT_MICROSECONDS = 250_000
_HIGH_FD = 1000
_F_GET_SEALS = 1034
"""It fails for any file that is not in memory."""
_libc_with_gil = ctypes.PyDLL(None)

libc = ctypes.CDLL(None)
"""The `os` of conda's and other portable builds of Python has no memfd_create or eventfd."""

RawFrame = tuple[str, str, int]
"""A file's path, a function's name and a line."""


class ThreadSample(msgspec.Struct, array_like=True, gc=False):
    """One thread's stack, innermost frame first, and the CPU that it used since the last sample."""

    ident: int
    native_id: int
    cpu_seconds: float
    frames: tuple[RawFrame, ...]


class StackSample(msgspec.Struct, array_like=True, gc=False):
    """A task's threads at one moment, the main one first. Times are the monotonic clock's."""

    at: float
    next_at: float
    cpu_seconds: float
    """The process's total, less the sampler's own."""
    peak_rss_bytes: int
    threads: list[ThreadSample]
    signal_thread: int = 0
    """The sampler's thread id, if a signal to it makes `faulthandler` dump the stacks."""
    raised: bool = False
    """The stack is that of the exception with which Airflow stopped the task."""
    wait: tuple[str, str] | None = None
    """If asked for, the kernel function in which the main thread sleeps, and a socket's peer."""


class SharedFiles(msgspec.Struct, frozen=True):
    """The descriptors that both processes hold."""

    samples: int
    dumps: int
    """What `faulthandler` writes."""
    wake: int

    @classmethod
    def create(cls) -> "SharedFiles":
        """Their numbers are high, so that a task that closes them all does not soon reuse them."""
        lowest = min(_HIGH_FD, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 16)

        def move(fd: int) -> int:
            try:
                return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, lowest)
            finally:
                os.close(fd)

        samples, dumps = (move(libc.memfd_create(b"podlight", 0)) for _ in range(2))
        os.ftruncate(samples, (_SLOTS + 1) * _SLOT_BYTES)
        fcntl.fcntl(dumps, fcntl.F_SETFL, os.O_APPEND)
        return cls(samples, dumps, move(libc.eventfd(0, os.O_NONBLOCK)))

    def add_request(self, request: int) -> None:
        """Wake the sampler."""
        os.write(self.wake, _NUMBER.pack(request))

    def take_requests(self) -> int:
        """Return their sum, or 0 if the task has closed these files. This keeps the GIL."""
        requests = ctypes.c_uint64()
        if _libc_with_gil.fcntl(self.samples, _F_GET_SEALS) >= 0:
            _libc_with_gil.read(self.wake, ctypes.byref(requests), _NUMBER.size)
        return requests.value

    def close(self) -> None:
        for fd in msgspec.structs.astuple(self):
            os.close(fd)

    def send(self, address: str) -> None:
        """Hand them to the parent. A socket also reaches it from a process that sudo started."""
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array("i", msgspec.structs.astuple(self)))
        with closing(_socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)) as sender:
            sender.sendmsg([b"."], [rights], _socket.MSG_DONTWAIT, f"\0{address}")


class FileReceiver:
    """Takes the `SharedFiles` of one task's process."""

    def __init__(self) -> None:
        self.address = f"podlight-{os.urandom(12).hex()}"
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        self._socket.bind(f"\0{self.address}")

    def receive(self, pid: int) -> tuple[int, SharedFiles] | None:
        """Return the sender and its files, if that is *pid* or what it started through sudo."""
        with suppress(BlockingIOError):
            while True:
                _, controls, _, _ = self._socket.recvmsg(1, 256, _socket.MSG_CMSG_CLOEXEC)
                numbers = {kind: array("i", data) for _, kind, data in controls}
                fds = numbers.get(_socket.SCM_RIGHTS, array("i"))
                sender = numbers[_socket.SCM_CREDENTIALS][0]
                if len(fds) == 3 and _descends_from(sender, pid):
                    return sender, SharedFiles(*fds)
                for fd in fds:
                    os.close(fd)
        return None

    def close(self) -> None:
        self._socket.close()


class SampleWriter:
    """Writes a ring of samples after their count. It makes no system call, so keeps the GIL."""

    def __init__(self, fd: int) -> None:
        self._memory = mmap.mmap(fd, 0)
        self._encode = msgspec.msgpack.Encoder().encode
        self._count = 0

    def write(self, sample: StackSample) -> None:
        while len(data := self._encode(sample)) > _SLOT_BYTES - _NUMBER.size:
            sample.threads.pop()
        start = _locate(self._count)
        self._memory[start : start + _NUMBER.size + len(data)] = _NUMBER.pack(len(data)) + data
        self._count += 1
        self._memory[: _NUMBER.size] = _NUMBER.pack(self._count)

    def wait_for_dump(self) -> None:
        """Keep the GIL until the signal comes, if the parent has missed the last sample.

        It then believes that the task's frames stand still, and only this keeps that true.
        """
        if self._memory[_DUMP_FLAG]:
            _libc_with_gil.usleep(_DUMP_WAIT_MICROSECONDS)


class SampleReader:
    """Reads that ring without mapping it, so that nothing a task does to it can crash us."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._decode = msgspec.msgpack.Decoder(StackSample).decode
        self._count = 0

    def read(self) -> list[StackSample]:
        """Return the samples written since the last call, or the latest of them."""
        count, samples = self._read_number(0), []
        for number in range(max(self._count, count - _SLOTS + 4), count):
            start = _locate(number)
            size = min(self._read_number(start), _SLOT_BYTES)
            try:
                sample = self._decode(os.pread(self._fd, size, start + _NUMBER.size))
            except ValueError:
                continue
            if sample.threads:
                samples.append(sample)
        self._count = count
        return samples

    @contextmanager
    def announce_dump(self) -> Iterator[None]:
        """Within this, make sure that there is no new sample, and then send the signal."""
        os.pwrite(self._fd, b"\1", _DUMP_FLAG)
        try:
            yield
        finally:
            os.pwrite(self._fd, b"\0", _DUMP_FLAG)

    def _read_number(self, offset: int) -> int:
        return int.from_bytes(os.pread(self._fd, _NUMBER.size, offset), "little")


def _descends_from(pid: int, ancestor: int) -> bool:
    with suppress(OSError, IndexError):
        while pid > 1 and pid != ancestor:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    return pid == ancestor


def _locate(number: int) -> int:
    return (number % _SLOTS + 1) * _SLOT_BYTES
