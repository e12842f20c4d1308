"""Waiting for other processes, with room for a busy machine."""

import itertools
import secrets
import socket
import time
from contextlib import suppress

_offsets = itertools.count(secrets.randbelow(18_000))


def wait_for(probe, what="the condition", seconds=60):
    """Poll until *probe* returns something true, and return that."""
    deadline = time.monotonic() + seconds
    pause = 0.01
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
    return result


def free_port():
    """One below the kernel's own range, so that no outgoing connection takes it meanwhile.

    No two are the same, as a server may ask for several before it binds any.
    """
    for _ in range(100):
        port = 12_000 + next(_offsets) * 7919 % 18_000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")
