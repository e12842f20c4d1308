"""The plugin's exporter of spans sends what the SDK's own would."""

import gzip
import ssl
import zlib
from importlib.metadata import version

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

import podlight_airflow
from podlight.config.otlp import open_exporter
from podlight_airflow import otlp
from tests.support.loopback import LoopbackServer

SCALARS = (st.text(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False))
VALUES = st.one_of(*SCALARS, *(st.lists(one, max_size=3) for one in SCALARS))
ATTRIBUTES = st.dictionaries(st.text(min_size=1), VALUES, max_size=4)
REMOTE = trace.SpanContext(7, 8, True, trace.TraceFlags(1), trace.TraceState([("a", "b")]))


def make_spans(name="query", attributes=None, kind=trace.SpanKind.CLIENT):
    provider = TracerProvider(resource=Resource(attributes or {}, "urn:r"), shutdown_on_exit=False)
    parent = trace.set_span_in_context(trace.NonRecordingSpan(REMOTE))
    first = provider.get_tracer("one", "1", "urn:s").start_span(name, parent, kind, attributes)
    first.add_event(name, attributes)
    first.set_status(trace.StatusCode.ERROR, name)
    links = [trace.Link(REMOTE, attributes), trace.Link(first.get_span_context())]
    second = provider.get_tracer("two").start_span("root", links=links)
    first.end()
    second.end()
    return [first, second]


class Receiver(LoopbackServer):
    def __init__(self, *statuses, tls=None):
        super().__init__(tls)
        self.statuses, self.requests = list(statuses), []

    def handle(self, request):
        decompress = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}
        body = decompress[request.headers["Content-Encoding"]](request.body)
        names = ("Content-Type", "Content-Encoding", "Authorization", "X-Tenant")
        headers = [request.headers[name] for name in names]
        self.requests.append((request.path, headers, ExportTraceServiceRequest.FromString(body)))
        request.reply(self.statuses.pop(0) if self.statuses else 200, headers={"Location": "/b"})


@pytest.fixture
def configure(monkeypatch):
    def set_options(**options):
        for name, value in options.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))

    return set_options


def export(spans=None):
    result = otlp.open_task_exporter("http/protobuf").export(spans or make_spans())
    return result is SpanExportResult.SUCCESS


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text(), ATTRIBUTES, st.sampled_from(trace.SpanKind))
def test_spans_are_encoded_as_by_the_sdk(name, attributes, kind):
    spans = make_spans(name, attributes, kind)
    ours = ExportTraceServiceRequest.FromString(otlp.encode_spans(spans))
    assert ours == trace_encoder.encode_spans(spans)


def test_a_value_that_protobuf_cannot_hold_goes_as_text():
    encoded = otlp.encode_spans(make_spans(attributes={"big": 2**64, "odd": "\udc80"}))
    resource = ExportTraceServiceRequest.FromString(encoded).resource_spans[0].resource
    assert [one.value.string_value for one in resource.attributes] == [str(2**64), "?"]


@pytest.mark.parametrize(
    "options",
    [
        {"ENDPOINT": "{url}/otlp/", "COMPRESSION": "gzip", "TIMEOUT": "soon"},
        {"ENDPOINT": "{url}", "HEADERS": "Authorization=Basic a+b==, x-tenant = a%2Cb,,"},
        {"ENDPOINT": "{url}/a", "TRACES_ENDPOINT": "{url}/b?c", "TRACES_COMPRESSION": "deflate"},
        {"ENDPOINT": "{url}", "HEADERS": "x-tenant=a", "TRACES_HEADERS": "authorization=b%20c"},
        {"ENDPOINT": "http://ann:secret@{address}"},
    ],
)
def test_the_variables_mean_what_they_do_to_the_sdk(configure, options):
    spans = make_spans()
    with Receiver() as receiver:
        places = {"url": receiver.url, "address": receiver.url.removeprefix("http://")}
        configure(**{name: value.format(**places) for name, value in options.items()})
        assert export(spans)
        open_exporter("http/protobuf").export(spans)
    ours, theirs = receiver.requests
    assert ours == theirs


def test_a_proxy_is_used(configure, monkeypatch):
    with Receiver() as proxy, Receiver() as receiver:
        configure(ENDPOINT=receiver.url)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert export()
    assert (proxy.requests[0][0], receiver.requests) == (f"{receiver.url}/v1/traces", [])


def test_both_certificates_are_checked(configure, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("client.example")
    authority.cert_pem.write_to_path(tmp_path / "ca")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    client.private_key_pem.write_to_path(tmp_path / "key")
    with Receiver(tls=tls) as receiver:
        configure(ENDPOINT=receiver.url, TIMEOUT=0.9)
        configure(CLIENT_CERTIFICATE=tmp_path / "cert", CLIENT_KEY=tmp_path / "key")
        assert not export()
        configure(CERTIFICATE=tmp_path / "ca", TIMEOUT=60)
        assert export()
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(("status", "tries"), [(503, 2), (400, 1), (307, 1)])
def test_only_what_may_pass_is_tried_again(configure, monkeypatch, status, tries):
    monkeypatch.setattr(otlp, "_FIRST_PAUSE", 0.001)
    with Receiver(status) as receiver:
        configure(ENDPOINT=receiver.url)
        assert export() == (tries == 2)
    assert len(receiver.requests) == tries


def test_the_plugin_reports_the_version_of_its_package():
    assert podlight_airflow.__version__ == version("podlight")
