"""Sends records to Fluentd or Fluent Bit from a thread, so that a task never waits for them."""

import os
import socket
import threading
import time
from collections import deque
from functools import cache

import msgspec
from fluent.sender import FluentSender

from podlight.config.base import parse_address
from podlight.config.settings import Settings
from podlight_airflow.guard import suppress_errors, warn
from podlight_airflow.settings import get_settings

MAX_WAITING_BYTES = 4 << 20
RETRY_SECONDS = 0.5


class Forwarder:
    """Holds at most `MAX_WAITING_BYTES` of records, and drops those that come beyond that."""

    def __init__(self, settings: Settings) -> None:
        self._address = settings.plugin.forward
        host, port = parse_address(self._address)
        self._sender = FluentSender(
            settings.plugin.forward_tag, host, port, nanosecond_precision=True
        )
        self._origin = {"cluster": settings.cluster, "pod": socket.gethostname()}
        if settings.install:
            self._origin["install"] = settings.install
        self._waiting: deque[tuple[float, bytes]] = deque()
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._drain, name="podlight-forward", daemon=True).start()

    def send(self, record: bytes) -> None:
        """Queue a record, given as JSON."""
        with self._changed:
            if self._waiting_bytes + len(record) > MAX_WAITING_BYTES:
                warn(f"{self._address} does not keep up, so some lines are not forwarded")
                return
            self._waiting.append((time.time(), record))
            self._waiting_bytes += len(record)
            self._changed.notify_all()

    def flush(self, seconds: float) -> None:
        """Wait until all is sent, for *seconds* at most."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._waiting, seconds):
                warn(f"{self._address} did not take a task's last lines in time")

    def _drain(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                at, record = self._waiting[0]
            with suppress_errors("forward a line"):
                fields = {**msgspec.json.decode(record), **self._origin}
                while not self._sender.emit_with_time(None, at, fields):
                    self._sender.pendings = None  # Our queue keeps the record instead.
                    time.sleep(RETRY_SECONDS)
            with self._changed:
                self._waiting.popleft()
                self._waiting_bytes -= len(record)
                self._changed.notify_all()


@cache
def get_forwarder() -> Forwarder:
    """The one of this process."""
    return Forwarder(get_settings())


os.register_at_fork(after_in_child=get_forwarder.cache_clear)
