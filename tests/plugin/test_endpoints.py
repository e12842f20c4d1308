"""What a real task sends beyond its console: to a real Collector, or to endpoints that are down."""

import socket

import pytest

from podlight.model.attempt import AttemptId
from podlight.model.trace import derive_attempt_span, is_span_lost, parse_traceparent
from tests.plugin.consoles import CANARY
from tests.servers.otelcol import otelcol, read_attributes
from tests.support.waiting import wait_for

PATIENT = {"PODLIGHT_PLUGIN__FLUSH_SECONDS": "60", "OTEL_EXPORTER_OTLP_TIMEOUT": "60"}


@pytest.fixture
def collector(tmp_path):
    with otelcol(tmp_path) as running:
        yield running


def wait_for_span(collector, name):
    return wait_for(lambda: [span for span in collector.spans() if span["name"] == name], name)[0]


@pytest.mark.parametrize("case", ["http", "grpc"])
def test_a_tasks_span_nests_under_its_attempt_and_is_masked(run_pod, collector, case):
    printed = run_pod(
        "traced",
        case,
        OTEL_EXPORTER_OTLP_ENDPOINT=getattr(collector, f"{case}_url"),
        OTEL_EXPORTER_OTLP_PROTOCOL="grpc" if case == "grpc" else "",
        OTEL_SERVICE_NAME="etl",
        **PATIENT,
    )
    process, own = wait_for_span(collector, "execute.traced"), wait_for_span(collector, "query")
    trace_id, span_id, _ = parse_traceparent(printed.started().traceparent)
    attempt = derive_attempt_span(trace_id, AttemptId("pods", "traced", f"traced+{case}", -1, 1))
    assert (process["traceId"], process["spanId"]) == (trace_id, span_id)
    assert (process["parentSpanId"], own["parentSpanId"]) == (attempt.span_id, span_id)
    assert f"children get {printed.started().traceparent}" in printed.events()
    assert process["resource"]["service.name"] == "etl"
    assert process["attributes"]["airflow.task_instance.state"] == "failed"
    assert read_attributes(process["events"][0])["exception.message"] == "raised ***"
    assert own["attributes"] == {"dsn": "***", "quoted": "'***'"}
    assert CANARY not in collector.output.read_text()
    assert len(collector.spans()) == 2
    assert not is_span_lost(printed.started(), printed.ended())


def test_with_airflows_tracing_on_its_trace_is_joined_and_masked(run_pod, collector):
    printed = run_pod(
        "traced",
        "airflow",
        AIRFLOW__TRACES__OTEL_ON="True",
        AIRFLOW__TRACES__OTEL_HOST="127.0.0.1",
        AIRFLOW__TRACES__OTEL_PORT=collector.http.rpartition(":")[2],
        OTEL_TRACES_EXPORTER="otlp_proto_http",
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.http_url,
        **PATIENT,
    )
    own = wait_for_span(collector, "query")
    started = printed.started()
    task = parse_traceparent(started.traceparent)
    parents = {span["spanId"]: span.get("parentSpanId") for span in collector.spans()}
    assert started.airflow_traces
    assert own["traceId"] == task.trace_id
    # From 3.2, Airflow has a span of its own for the task's process in between.
    assert task.span_id in (own["parentSpanId"], parents.get(own["parentSpanId"]))
    assert not any(span["name"].startswith("execute.") for span in collector.spans())
    assert CANARY not in collector.output.read_text()


def test_a_task_can_still_set_a_provider_of_its_own(run_pod, collector):
    url = collector.http_url
    printed = run_pod("own_provider", "http", OTEL_EXPORTER_OTLP_ENDPOINT=url, **PATIENT)
    process = wait_for_span(collector, "execute.own_provider")
    assert printed.state_in_airflow == "success"
    assert f"own span under {process['spanId']}" in printed.events()


def test_forwarded_records_are_the_consoles(run_pod, collector):
    printed = run_pod("speak", "forwarded", PODLIGHT_PLUGIN__FORWARD=collector.forward, **PATIENT)
    expected = [record["event"] for record in printed.records() if "trace_id" in record]
    wait_for(lambda: len(collector.logs()) >= len(expected), "the records")
    records = [record["attributes"] for record in collector.logs()]
    assert [record["event"] for record in records] == expected
    assert "printed ***" in expected
    for record in records:
        assert (record["fluent.tag"], record["run_id"]) == ("podlight.task", "speak+forwarded")
    assert CANARY not in collector.output.read_text()


@pytest.mark.parametrize("case", ["refusing", "hanging"])
def test_a_task_does_not_wait_for_endpoints_that_are_down(run_pod, case):
    with socket.socket() as endpoint:
        endpoint.bind(("127.0.0.1", 0))
        if case == "hanging":
            endpoint.listen()
        address = "{}:{}".format(*endpoint.getsockname())
        printed = run_pod(
            "spans",
            case,
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{address}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
            PODLIGHT_PLUGIN__FORWARD=address,
            PODLIGHT_LOKI__URL=f"http://{address}",
        )
    assert printed.state_in_airflow == "success"
    # Airflow's own flush would wait for 30 s. `make bench-plugin` measures the real delay.
    assert printed.ended().ended_at - printed.started().executing_at < 20
    assert is_span_lost(printed.started(), printed.ended())
