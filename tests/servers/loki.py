"""A strict stand-in for Loki 3: its push, its limits and replies, and `query_range`."""

import bisect
import collections
import json
import operator
import re
import time

from tests.servers.loki_wire import decode_push, decompress, parse_pairs
from tests.servers.store import Entry, StoreServer

HOUR = 3600 * 10**9
_TIME = operator.attrgetter("time")


class Loki(StoreServer):
    """The limits are Loki's defaults, but for the rates, which a test must ask for."""

    authorization = None
    """If set, the `Authorization` header that a gateway demands."""
    needs_tenant = False
    max_age = 7 * 24 * HOUR
    """Nanoseconds: `reject_old_samples_max_age`."""
    max_line_bytes = 256 * 1024
    max_request_bytes = 4 << 20
    max_response_bytes = 4 << 20
    oversize_reply = (500, b"grpc: trying to send message larger than max")
    max_page_lines = 5000
    shard = None
    """If set, pushes land in this shard of their stream, which knows no other shard's lines."""
    rate = 4 << 20
    burst_bytes = 6 << 20

    def __init__(self, **options):
        super().__init__(**options)
        self.blocked = set()
        """The tenants that get a 260."""
        self.limited = set()
        """The tenants that get a 429."""
        self.refused = collections.Counter()
        """Entries dropped by validation, by reason."""
        self.duplicates = 0
        """Entries dropped silently, as their stream had that time and line already."""
        self._newest = {}
        self._seen = collections.defaultdict(set)
        self._by_time = []

    def answer(self, request):
        if self.authorization not in (None, request.headers["Authorization"]):
            return 401, b"authentication error: invalid token"
        if self.needs_tenant and not request.headers["X-Scope-OrgID"]:
            return 401, b"no org id"
        tenant = request.headers.get("X-Scope-OrgID", "fake")
        try:
            if (request.command, request.route) == ("POST", "/loki/api/v1/push"):
                return self._push(request, tenant)
            if (request.command, request.route) == ("GET", "/loki/api/v1/query_range"):
                return self._query(request, tenant)
        except ValueError as error:
            return 400, str(error).encode()
        return 404, b"404 page not found"

    def _push(self, request, tenant):
        if len(request.body) > self.max_request_bytes:
            return 413, b"<html>413 Request Entity Too Large</html>"
        if request.headers["Content-Type"] != "application/x-protobuf":
            raise ValueError("this stand-in takes only protobuf")
        message = decompress(request.body)
        if len(message) > self.max_request_bytes:
            sizes = (len(message), self.max_request_bytes)
            return 500, b"grpc: received message larger than max (%d vs. %d)" % sizes
        streams = decode_push(message)
        if tenant in self.blocked:
            return 260, b"ingestion blocked for user %b" % tenant.encode()
        if tenant in self.limited or len(message) > self.burst_bytes:
            lines = sum(len(entries) for _, entries in streams)
            return 429, (
                f"ingestion rate limit exceeded for user {tenant} (limit: {self.rate} bytes/sec) "
                f"while attempting to ingest '{lines}' lines totaling '{len(message)}' bytes"
            ).encode()
        errors = [error for stream in streams for error in self._append(tenant, *stream)]
        return (400, "\n".join(errors).encode()) if errors else (204, b"")

    def _append(self, tenant, selector, entries):
        """Store what is valid, and return the errors for the rest."""
        labels = parse_pairs(selector.removeprefix("{").removesuffix("}"), ",")
        if error := _check_labels(selector, labels):
            self.refused["labels"] += len(entries)
            return [error]
        if self.shard is not None:
            labels.append(("__stream_shard__", str(self.shard)))
        stream = (tenant, *sorted(labels))
        seen, now = self._seen[stream], time.time_ns()
        invalid, behind, fields = {}, [], {}
        for stamp, text, metadata in entries:
            if metadata not in fields:
                fields[metadata] = {"tenant": tenant, **dict(labels), **dict(metadata)}
                size = sum(len(name) + len(value.encode()) for name, value in metadata)
                if size > 65536 or len(metadata) > 128:
                    fields[metadata] = None
            line = text.decode(errors="replace")
            if reason := self._check_entry(selector, stamp - now, text, fields[metadata]):
                self.refused[reason[0]] += 1
                invalid[reason[1]] = invalid.get(reason[1], 0) + 1
            elif stamp < self._newest.get(stream, 0) - HOUR:
                self.refused["too far behind"] += 1
                behind.append(
                    f"entry with timestamp {stamp} ignored, reason: 'entry too far behind'"
                )
            elif (stamp, line) in seen:
                self.duplicates += 1
            else:
                seen.add((stamp, line))
                self._newest[stream] = max(stamp, self._newest.get(stream, 0))
                self.entries.append(Entry(stamp, line, fields[metadata]))
        errors = [f"{n} errors like: {text}" if n > 1 else text for text, n in invalid.items()]
        if behind:
            total = f"total ignored: {len(behind)} out of {len(entries)} for stream: {selector}"
            errors += [*behind[:10], f"user '{tenant}', {total}"]
        return errors

    def _check_entry(self, selector, ahead, text, fields):
        if ahead < -self.max_age:
            return "too old", f"entry for stream '{selector}' has timestamp too old"
        if ahead > HOUR // 6:
            return "too new", f"entry for stream '{selector}' has timestamp too new"
        if len(text) > self.max_line_bytes:
            limit = self.max_line_bytes
            return "too long", f"Max entry size '{limit}' bytes exceeded for stream '{selector}'"
        if fields is None:
            return "metadata", f"stream '{selector}' has structured metadata too large"
        return None

    def _query(self, request, tenant):
        query, now = request.query, time.time_ns()
        start, end = int(query.get("start", now - HOUR)), int(query.get("end", now))
        limit = int(query.get("limit", 100))
        if limit > self.max_page_lines:
            limits = f"({limit} > {self.max_page_lines})"
            raise ValueError(f"max entries limit per query exceeded, limit > max_entries {limits}")
        if not 0 <= end - start <= 721 * HOUR:
            raise ValueError("the query time range exceeds the limit, or ends before its start")
        labels, pattern, filters = _parse_query(query.get("query", ""))

        if len(self._by_time) != len(self.entries):
            # Loki promises no order among equal timestamps, so give them the worst.
            self._by_time = sorted(self.entries, key=_TIME, reverse=True)[::-1]
        span = range(*(bisect.bisect_left(self._by_time, one, key=_TIME) for one in (start, end)))
        groups, count = {}, 0
        for at in span if query.get("direction") == "forward" else reversed(span):
            entry = self._by_time[at]
            if id(entry.fields) not in groups:
                groups[id(entry.fields)] = _select(entry.fields, tenant, labels, filters)
            if (group := groups[id(entry.fields)]) and (not pattern or pattern.search(entry.line)):
                group[1].append((str(entry.time), entry.line))
                if (count := count + 1) == limit:
                    break
        body = _format(filter(None, reversed(groups.values())))
        if len(body) > self.max_response_bytes:
            return self.oversize_reply
        self.served += count
        return 200, body


_STREAM_LABELS = {"job", "cluster", "install", "namespace", "node", "component"}


def _check_labels(selector, labels):
    names = [name for name, _ in labels]
    if len(names) > 14:  # Loki adds `service_name` before it counts.
        return f"entry for stream '{selector}' has {len(names) + 1} label names; limit 15"
    if len(set(names)) < len(names):
        return f"stream '{selector}' has duplicate label name"
    if any(len(name) > 1024 or len(value) > 2048 for name, value in labels):
        return f"stream '{selector}' has label value too long"
    if not _STREAM_LABELS.issuperset(names):  # Podlight's own rule: streams stay bounded.
        return f"error parsing labels '{selector}': a label is not one of the bounded six"
    return None


def _parse_query(text):
    """A selector's equalities, one line filter, and more equalities, which is all we accept."""
    string = r'"(?:[^"\\]|\\.)*"'
    found = re.fullmatch(
        rf'\{{((?:[^"}}]|{string})*)\}}(?: \|([=~]) ({string}))?\s*(?:\|(.*))?', text
    )
    if not found:
        raise ValueError("parse error")
    labels = parse_pairs(found[1], ",")
    if not any(value for _, value in labels):
        raise ValueError("queries require at least one matcher that does not match empty")
    wanted = json.loads(found[3] or '""')
    pattern = wanted and re.compile(re.escape(wanted) if found[2] == "=" else wanted)
    return labels, pattern, parse_pairs(found[4], "|") if found[4] else []


def _select(fields, tenant, labels, filters):
    """If the fields match: the labels with the metadata folded in, and a list for the values."""
    stream = {name: value for name, value in fields.items() if name in _STREAM_LABELS}
    metadata = {name: fields[name] for name in fields.keys() - stream.keys() - {"tenant"}}
    if (
        fields["tenant"] in tenant.split("|")
        and all(stream.get(name, "") == value for name, value in labels)
        and all(fields.get(name, "") == value for name, value in filters)
    ):
        return {**stream, **metadata, "service_name": "podlight", "detected_level": "info"}, []
    return None


def _format(groups):
    result = [{"stream": stream, "values": values} for stream, values in groups]
    data = {"resultType": "streams", "result": result}
    return json.dumps({"status": "success", "data": data}).encode()
