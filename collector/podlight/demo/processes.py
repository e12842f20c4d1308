"""Starts the demo's processes, and ends them with all that they started."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import psutil

from podlight.demo.pod_log import copy_stream
from podlight.model.errors import PodlightError

T = TypeVar("T")


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    log: Path
    copiers: list[threading.Thread]
    grace_seconds: float


class Processes:
    """Each runs in a session of its own: Ctrl-C reaches only us, and its offspring can be found."""

    def __init__(self) -> None:
        self._children: dict[str, _Child] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for name in reversed(list(self._children)):
            self.stop(name)

    def start(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        log: Path,
        as_pod: bool = False,
        grace_seconds: float = 10,
    ) -> None:
        """Start *command* with its console in *log*, which *as_pod* is in a pod log's format."""
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            console = subprocess.PIPE if as_pod else file.fileno()
            process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        self._children[name] = child = _Child(process, log, [], grace_seconds)
        for stream, source in (("stdout", process.stdout), ("stderr", process.stderr)):
            if source:
                child.copiers.append(copy_stream(source, stream, log))

    def finish(self, name: str) -> None:
        """Wait for a process that is meant to end, and to succeed."""
        child = self._children[name]
        code = child.process.wait()
        self.stop(name)
        if code:
            raise _describe_exit(name, child)

    def stop(self, name: str) -> None:
        """Ask a process to end, then kill whatever is left of its session."""
        child = self._children[name]
        child.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(child.grace_seconds)
        while members := _list_session(child.process.pid):
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
            time.sleep(0.02)
        child.process.wait()
        for copier in child.copiers:
            copier.join(5)
        del self._children[name]

    def wait_for(self, probe: Callable[[], T | None], what: str, seconds: float = 300) -> T:
        """Poll until *probe* returns something true. A process that fails ends the wait."""
        deadline = time.monotonic() + seconds
        while not (result := probe()):
            for name, child in self._children.items():
                if child.process.poll() is not None:
                    raise _describe_exit(name, child)
            if time.monotonic() > deadline:
                raise PodlightError(f"gave up waiting for {what} after {seconds:.0f} s")
            time.sleep(0.3)
        return result


def choose_port(wanted: int = 0) -> int:
    """*wanted* if it is free on loopback, or with 0, any free port."""
    try:
        with socket.create_server(("127.0.0.1", wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise PodlightError(f"cannot listen on 127.0.0.1:{wanted}: {reason}") from None


def _describe_exit(name: str, child: _Child) -> PodlightError:
    last_line = child.log.read_text(errors="replace").strip().rpartition("\n")[2]
    if last_line.startswith("podlight: "):
        return PodlightError(last_line.replace("podlight", name, 1))
    return PodlightError(f"{name} exited with status {child.process.returncode}: see {child.log}")


def _list_session(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.append(psutil.Process(pid))
    return members
