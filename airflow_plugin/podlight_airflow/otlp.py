"""Sends a task's spans by OTLP over HTTP, with what Airflow has already imported.

The SDK's exporter imports `requests` and `protobuf`, which costs each task 100 ms. This one reads
the same variables, and tests hold its requests to that one's.
"""

import gzip
import os
import ssl
import struct
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from importlib import import_module
from typing import Any
from urllib import request
from urllib.parse import unquote

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanContext

from podlight.config.otlp import open_exporter, read_option
from podlight.stores.protobuf import encode_field, encode_varint
from podlight_airflow.guard import warn

_DEFAULT_TIMEOUT = 10
_FIRST_PAUSE = 1.0
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
}
_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200


def open_task_exporter(protocol: str) -> SpanExporter:
    """The SDK's own exporter serves gRPC, a credential provider and a password in a URL."""
    has_provider = any(name.startswith("OTEL_PYTHON_EXPORTER_OTLP_") for name in os.environ)
    if protocol == "grpc" or has_provider or "@" in read_option("ENDPOINT"):
        return open_exporter(protocol)
    return HttpSpanExporter()


class HttpSpanExporter(SpanExporter):
    """Posts each batch, and tries again until `OTEL_EXPORTER_OTLP_TIMEOUT` has passed."""

    def __init__(self) -> None:
        self._url = read_option("ENDPOINT")
        if not os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
            self._url = f"{self._url.removesuffix('/')}/v1/traces"
        self._headers = {"content-type": "application/x-protobuf", "user-agent": "podlight"}
        for header in read_option("HEADERS").split(","):
            name, found, value = (unquote(part).strip() for part in header.partition("="))
            if name and found:
                self._headers[name.lower()] = value
        compression = read_option("COMPRESSION").lower()
        if compression in _COMPRESSORS:
            self._headers["content-encoding"] = compression
        self._compress = _COMPRESSORS.get(compression, bytes)
        try:
            self._timeout = min(float(read_option("TIMEOUT")), 1e6)
        except ValueError:
            self._timeout = _DEFAULT_TIMEOUT
        # With no handler for redirects, the headers go to no other host.
        self._opener = request.OpenerDirector()
        for handler in (request.ProxyHandler, request.HTTPHandler, request.UnknownHandler):
            self._opener.add_handler(handler())
        if self._url.lower().startswith("https:"):
            self._opener.add_handler(request.HTTPSHandler(context=_create_tls_context()))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        body = self._compress(encode_spans(spans))
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        while True:
            try:
                post = request.Request(self._url, body, self._headers)
                seconds = max(deadline - time.monotonic(), 0.1)
                with self._opener.open(post, timeout=seconds) as reply:
                    if reply.status < 300:
                        return SpanExportResult.SUCCESS
                problem, may_pass = f"status {reply.status}", reply.status in _RETRIED_STATUSES
            except (OSError, HTTPException, ValueError) as error:
                # The message may quote a header.
                reason = getattr(error, "reason", None)
                problem = type(reason if isinstance(reason, Exception) else error).__name__
                may_pass = not isinstance(error, ValueError)
            if not may_pass or time.monotonic() + pause >= deadline:
                warn(f"could not send the task's spans ({problem})")
                return SpanExportResult.FAILURE
            time.sleep(pause)
            pause *= 2


def _create_tls_context() -> ssl.SSLContext:
    """Trust what `requests` would."""
    trusted = (
        read_option("CERTIFICATE")
        or os.environ.get("REQUESTS_CA_BUNDLE")
        or os.environ.get("CURL_CA_BUNDLE")
        or import_module("certifi").where()
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(**{"capath" if os.path.isdir(trusted) else "cafile": trusted})
    if certificate := read_option("CLIENT_CERTIFICATE"):
        context.load_cert_chain(certificate, read_option("CLIENT_KEY") or None)
    return context


def encode_spans(spans: Sequence[ReadableSpan]) -> bytes:
    """Return an `ExportTraceServiceRequest`. The numbers are those of OTLP's `trace.proto`."""
    groups: dict[int, dict[Any, list[ReadableSpan]]] = {}
    for span in spans:
        scopes = groups.setdefault(id(span.resource), {})
        scopes.setdefault(span.instrumentation_scope, []).append(span)
    message = []
    for scopes in groups.values():
        resource = next(iter(scopes.values()))[0].resource
        fields = [
            encode_field(1, _encode_attributes(1, resource.attributes)),
            *(encode_field(2, _encode_scope(*one)) for one in scopes.items()),
            _encode_text(3, resource.schema_url),
        ]
        message.append(encode_field(1, b"".join(fields)))
    return b"".join(message)


def _encode_scope(scope: Any, spans: list[ReadableSpan]) -> bytes:
    named = _encode_text(1, scope.name) + _encode_text(2, scope.version)
    fields = [
        encode_field(1, named + _encode_attributes(3, getattr(scope, "attributes", None))),
        *(encode_field(2, _encode_span(span)) for span in spans),
        _encode_text(3, scope.schema_url),
    ]
    return b"".join(fields)


def _encode_span(span: ReadableSpan) -> bytes:
    ids, parent, status = span.context, span.parent, span.status
    fields = [
        _encode_ids(ids),
        _encode_text(3, ids.trace_state.to_header()),
        encode_field(4, parent.span_id.to_bytes(8) if parent else b""),
        _encode_text(5, span.name),
        _encode_integer(6, span.kind.value + 1),
        _encode_fixed(7, "Q", span.start_time or 0),
        _encode_fixed(8, "Q", span.end_time or 0),
        _encode_attributes(9, span.attributes),
    ]
    for event in span.events:
        head = _encode_fixed(1, "Q", event.timestamp) + _encode_text(2, event.name)
        fields.append(encode_field(11, head + _encode_attributes(3, event.attributes)))
    for link in span.links:
        head = _encode_ids(link.context) + _encode_attributes(4, link.attributes)
        fields.append(encode_field(13, head + _encode_flags(6, link.context)))
    outcome = _encode_text(2, status.description) + _encode_integer(3, status.status_code.value)
    return b"".join([*fields, encode_field(15, outcome), _encode_flags(16, parent)])


def _encode_ids(ids: SpanContext) -> bytes:
    return encode_field(1, ids.trace_id.to_bytes(16)) + encode_field(2, ids.span_id.to_bytes(8))


def _encode_flags(number: int, other: SpanContext | None) -> bytes:
    flags = _HAS_IS_REMOTE | (_IS_REMOTE if other and other.is_remote else 0)
    return encode_varint(number << 3 | 5) + struct.pack("<I", flags)


def _encode_attributes(number: int, attributes: Mapping[str, Any] | None) -> bytes:
    return b"".join(
        encode_field(number, _encode_text(1, str(key)) + encode_field(2, _encode_value(value)))
        for key, value in (attributes or {}).items()
    )


def _encode_value(value: Any) -> bytes:
    """Return an `AnyValue`. What has no type there, such as an integer of 65 bits, goes as text."""
    if value is None:
        return b""
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return _encode_integer(2 if isinstance(value, bool) else 3, value)
    if isinstance(value, float):
        return _encode_fixed(4, "d", value)
    if isinstance(value, list | tuple):
        return encode_field(5, b"".join(encode_field(1, _encode_value(one)) for one in value))
    if isinstance(value, Mapping):
        return encode_field(6, _encode_attributes(1, value))
    if isinstance(value, bytes):
        return encode_field(7, value)
    return _encode_text(1, value if isinstance(value, str) else str(value))


def _encode_text(number: int, text: str | None) -> bytes:
    return encode_field(number, (text or "").encode(errors="replace"))


def _encode_integer(number: int, value: int) -> bytes:
    return encode_varint(number << 3) + encode_varint(value % 2**64)


def _encode_fixed(number: int, kind: str, value: float) -> bytes:
    return struct.pack(f"<B{kind}", number << 3 | 1, value)
