import pytest

from podlight.config.otlp import choose_protocol

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.mark.parametrize(
    ("environ", "protocol"),
    [
        ({}, ""),
        ({ENDPOINT: "http://collector:4318"}, "http/protobuf"),
        ({ENDPOINT: "http://collector:4317"}, "grpc"),
        ({ENDPOINT: "https://collector", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, "grpc"),
        ({ENDPOINT: "http://collector:4317", "OTEL_TRACES_EXPORTER": "none"}, ""),
        ({ENDPOINT: "http://collector:4317", "OTEL_SDK_DISABLED": "true"}, ""),
    ],
)
def test_the_standard_variables_choose_the_protocol(environ, protocol):
    assert choose_protocol(environ) == protocol
