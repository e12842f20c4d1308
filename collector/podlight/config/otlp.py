"""Where the standard `OTEL_*` variables send spans. The SDK is loaded only to send some."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter


def read_option(key: str, environ: Mapping[str, str] = os.environ) -> str:
    """Return one of the exporter's variables. That for traces overrides that for all signals."""
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{key}", f"OTEL_EXPORTER_OTLP_{key}")
    return next((environ[name].strip() for name in names if environ.get(name)), "")


def choose_protocol(environ: Mapping[str, str] = os.environ) -> str:
    """The OTLP protocol to send spans with. Empty if none are to be sent."""
    endpoint = read_option("ENDPOINT", environ)
    disabled = environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if not endpoint or disabled or "otlp" not in (environ.get("OTEL_TRACES_EXPORTER") or "otlp"):
        return ""
    by_port = "grpc" if endpoint.removesuffix("/").endswith(":4317") else "http/protobuf"
    return read_option("PROTOCOL", environ) or by_port


def open_exporter(protocol: str) -> "SpanExporter":
    """The SDK's exporter for a protocol that `choose_protocol` gave. It reads the rest itself."""
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()
