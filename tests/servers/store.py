"""What the stand-in Loki and Splunk share: what they hold, and the faults they can be given."""

import collections
import threading
from typing import NamedTuple

from tests.support.loopback import LoopbackServer


class Fault(NamedTuple):
    """A scripted reply. Status 0 closes the connection without one."""

    status: int
    body: bytes = b""
    headers: dict | None = None
    stored: bool = False
    """The server does its work first, so the client cannot know that it did."""


class Entry(NamedTuple):
    time: int
    line: str
    fields: dict
    """Loki: labels, metadata and `tenant`. Splunk: indexed fields and the envelope's own."""


class StoreServer(LoopbackServer):
    """Each request takes the next of `faults`, else `outage` if set. `hang` holds them all."""

    def __init__(self, **options):
        super().__init__(**options)
        self.entries = []
        self.faults = collections.deque()
        self.outage = None
        self.hang = False
        self.statuses = []
        """Of every reply so far."""
        self.headers = []
        """Of every request so far."""
        self.served = 0
        """How many lines the queries have returned."""
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def find(self, **fields):
        """The entries with these values, in the order in which they arrived."""
        wanted = {name: str(value) for name, value in fields.items()}.items()
        return [entry for entry in self.entries[:] if wanted <= entry.fields.items()]

    def lines(self, **fields):
        return [entry.line for entry in self.find(**fields)]

    def answer(self, request):
        """The status and the body of the reply."""
        raise NotImplementedError

    def handle(self, request):
        while self.hang:
            if self._closed.wait(0.05):
                return
        with self._lock:
            self.headers.append(request.headers)
            reply = self.faults.popleft() if self.faults else self.outage
            if reply is None:
                reply = Fault(*self.answer(request))
            elif reply.stored:
                self.answer(request)
            self.statuses.append(reply.status)
        if reply.status:
            request.reply(reply.status, reply.body, reply.headers)
        else:
            request.close_connection = True

    def __exit__(self, *error):
        self._closed.set()
        super().__exit__(*error)
