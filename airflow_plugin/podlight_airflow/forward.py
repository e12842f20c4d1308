"""Sends records to Fluentd or Fluent Bit from a thread, so that a task never waits for them."""

import os
import socket
import time
from _queue import SimpleQueue  # gevent replaces the one in `queue`.
from functools import cache

import msgspec
from fluent.sender import FluentSender

from podlight.config.base import parse_address
from podlight.config.settings import Settings
from podlight_airflow.guard import suppress_errors, warn
from podlight_airflow.settings import get_settings
from podlight_airflow.threads import Latch, create_lock, start_thread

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
        self._waiting: SimpleQueue[tuple[float, bytes] | Latch] = SimpleQueue()
        self._waiting_bytes = 0
        self._lock = create_lock()
        start_thread(self._drain)

    def send(self, record: bytes) -> None:
        """Queue a record, given as JSON."""
        with self._lock:
            if self._waiting_bytes + len(record) > MAX_WAITING_BYTES:
                warn(f"{self._address} does not keep up, so some lines are not forwarded")
                return
            self._waiting_bytes += len(record)
        self._waiting.put((time.time(), record))

    def flush(self, seconds: float) -> None:
        """Wait until all is sent, for *seconds* at most."""
        self._waiting.put(sent := Latch())
        if not sent.wait(seconds):
            warn(f"{self._address} did not take a task's last lines in time")

    def _drain(self) -> None:
        while True:
            item = self._waiting.get()
            if isinstance(item, Latch):
                item.set()
                continue
            at, record = item
            with suppress_errors("forward a line"):
                fields = {**msgspec.json.decode(record), **self._origin}
                while not self._sender.emit_with_time(None, at, fields):
                    self._sender.pendings = None  # The record is sent again instead.
                    time.sleep(RETRY_SECONDS)
            with self._lock:
                self._waiting_bytes -= len(record)


@cache
def get_forwarder() -> Forwarder:
    """The forwarder of this process."""
    return Forwarder(get_settings())


os.register_at_fork(after_in_child=get_forwarder.cache_clear)
