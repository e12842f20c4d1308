"""A strict stand-in for Splunk: the HTTP Event Collector and the search export, on one port."""

import collections
import gzip
import json
import re
import threading
import time
import uuid
from decimal import Decimal
from urllib.parse import parse_qsl

from tests.servers.splunk_search import export
from tests.servers.store import Entry, Fault, StoreServer

_ENVELOPE = {"event", "time", "host", "source", "sourcetype", "index", "fields"}
_FIELD_NAME = re.compile(r"[A-Za-z.:][A-Za-z0-9.:_]*")
_QUOTA_REACHED = "Search not executed: The maximum number of concurrent historical searches"
_BLANKS = re.compile(r"\s*")
_read_object = json.JSONDecoder(parse_float=Decimal).raw_decode


def hec_reply(status, code, event=None, **more):
    """A reply of the collector, which also serves as a fault."""
    number = {} if event is None else {"invalid-event-number": event}
    reply = {"text": "Success" if status == 200 else "Failure", "code": code, **number, **more}
    return Fault(status, json.dumps(reply).encode())


class Splunk(StoreServer):
    """An entry's fields also hold its `index`, `host`, `source` and `sourcetype`."""

    token = "hec-token"
    search_token = "search-token"
    ack = False
    """The token has indexer acknowledgement: events wait in a queue while `indexing` is off."""
    indexing = True
    max_request_bytes = 5 << 20
    cloud = False
    """Answer an oversize request as Splunk Cloud does."""
    truncate = 10_000
    poison = None
    """An event that holds this text is refused with code 6."""
    search_quota = 3
    search_seconds = 0

    def __init__(self, **options):
        super().__init__(**options)
        self.searches = 0
        """How many are running. A test may add some, as those of another process."""
        self.refused_searches = 0
        self._searches_lock = threading.Lock()
        self.indexes = {"main"}
        """Those that the token may write."""
        self._queue = []
        self._next_ack = collections.Counter()
        self._indexed = set()
        self._known_fields = {}

    def restart(self):
        """Lose what was not indexed yet, and forget every channel."""
        with self._lock:
            self._queue.clear()
            self._next_ack.clear()
            self._indexed.clear()

    def handle(self, request):
        if "/search/" not in request.route:
            return super().handle(request)
        with self._searches_lock:
            is_refused = self.searches >= self.search_quota
            self.refused_searches += is_refused
            self.searches += not is_refused
        if is_refused:
            message = {"type": "WARN", "text": _QUOTA_REACHED}
            return request.reply(503, json.dumps({"messages": [message]}).encode())
        time.sleep(self.search_seconds)
        with self._searches_lock:
            self.searches -= 1
        return super().handle(request)

    def answer(self, request):
        route = request.route.removesuffix("/1.0")
        if route == "/services/collector/health":
            return hec_reply(200, 17)
        if request.command == "POST" and route == "/services/search/v2/jobs/export":
            return self._search(request)
        handler = {"/services/collector/event": self._post, "/services/collector/ack": self._acks}
        if request.command != "POST" or route not in handler:
            return hec_reply(404, 404)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Splunk":
            return hec_reply(401, 3 if scheme else 2)
        if token != self.token:
            return hec_reply(403, 4)
        channel = request.headers["X-Splunk-Request-Channel"]
        if self.ack:
            try:
                uuid.UUID(channel or "")
            except ValueError:
                return hec_reply(400, 11 if channel else 10)
        try:
            return handler[route](request, channel)
        finally:
            if self.indexing:
                self._index()

    def _index(self):
        for receipt, entries in self._queue:
            self.entries += entries
            self._indexed.add(receipt)
        self._queue.clear()

    def _acks(self, request, channel):
        if not self.ack:
            return hec_reply(400, 14)
        acks = {one: (channel, one) in self._indexed for one in json.loads(request.body)["acks"]}
        self._indexed -= {(channel, one) for one in acks}  # True is given once.
        return 200, json.dumps({"acks": acks}).encode()

    def _post(self, request, channel):
        encoding = request.headers["Content-Encoding"]
        if encoding not in (None, "gzip"):
            return 415, b""
        body = gzip.decompress(request.body) if encoding else request.body
        if len(body) > self.max_request_bytes:
            return hec_reply(400, 6, 0) if self.cloud else (413, b"Content-Length too large")
        if not body.strip():
            return hec_reply(400, 5)
        entries = []
        code = self._parse(body.decode(), entries)
        if code:
            self._queue.append((None, entries))
            return hec_reply(400, code, len(entries) + (code == 7))
        ack_id = self._next_ack[channel]
        self._next_ack[channel] += 1
        self._queue.append(((channel, ack_id) if self.ack else None, entries))
        return hec_reply(200, 0, **({"ackId": ack_id} if self.ack else {}))

    def _parse(self, text, entries):
        """Add the events before the first bad one to *entries*, and return that one's code."""
        at = 0
        while (at := _BLANKS.match(text, at).end()) < len(text):
            try:
                event, at = _read_object(text, at)
            except ValueError:
                return 6
            if not event.keys() <= _ENVELOPE:
                return 0  # Splunk drops this event and the rest, and still answers 200.
            if "event" not in event:
                return 12
            line, fields = event["event"], event.get("fields", {})
            if not line.strip():
                return 13
            if self.poison and self.poison in line:
                return 6
            if not self._are_valid(fields):
                return 15
            for name in ("host", "source", "sourcetype", "index"):
                fields[name] = event.get(name, "main" if name == "index" else "")
            if fields["index"] not in self.indexes:
                return 7
            stamp = int(Decimal(event.get("time", time.time())) * 1000) * 10**6
            line = line.encode()[: self.truncate].decode(errors="ignore")
            entries.append(Entry(stamp, line, self._share(fields)))
        return 0

    def _are_valid(self, fields):
        names = tuple(fields)
        if names not in self._known_fields:
            self._known_fields[names] = all(map(_FIELD_NAME.fullmatch, names))
        return self._known_fields[names] and set(map(type, fields.values())) <= {str}

    def _share(self, fields):
        """Keep one copy of all but `seq`, so that half a million events fit in memory."""
        own = {"seq": fields.pop("seq")} if "seq" in fields else {}
        key = tuple(fields.items())
        if key not in self._known_fields:
            self._known_fields[key] = {name: value[:1000] for name, value in key}
        return collections.ChainMap(own, self._known_fields[key])

    def _search(self, request):
        if request.headers["Authorization"] != f"Bearer {self.search_token}":
            return 401, b'{"messages":[{"type":"WARN","text":"call not properly authenticated"}]}'
        try:
            body, rows = export(self.entries, dict(parse_qsl(request.body.decode())))
        except ValueError as error:
            return 400, json.dumps({"messages": [{"type": "FATAL", "text": str(error)}]}).encode()
        self.served += rows
        return 200, body
