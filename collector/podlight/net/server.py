"""Serves a WSGI application in the background."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from wsgiref.types import WSGIApplication

from cheroot import wsgi

from podlight.config.base import parse_address
from podlight.model.errors import PodlightError


@contextmanager
def serve(app: WSGIApplication, address: str, threads: int) -> Iterator[None]:
    """Listen on *address* for as long as the block runs."""
    host, port = parse_address(address)
    try:
        # cheroot reports a failed bind as a list of socket tuples, so find the cause first.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
        server = wsgi.Server((host, port), app, numthreads=threads, request_queue_size=128)
        server.prepare()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise PodlightError(f"cannot listen on {address}: {cause}") from None
    threading.Thread(target=server.serve, name="http", daemon=True).start()
    try:
        yield
    finally:
        server.stop()
