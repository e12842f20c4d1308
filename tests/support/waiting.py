"""Waiting for other processes, with room for a busy machine."""

import socket
import time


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
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
