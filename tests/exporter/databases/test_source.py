"""The real exporter, with real databases and a real Collector."""

import socket
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from podlight.model.trace import SpanRef
from tests.exporter.databases.airflow_tables import Metadata, ago
from tests.servers.kube_api import KubeApi, make_pod
from tests.servers.otelcol import otelcol
from tests.support.exporter import run_exporter
from tests.support.facts import PodFacts, format_time, make_attempt
from tests.support.node import SCHEDULER
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("databases")]


def test_a_leaking_scheduler_is_named_while_other_installs_databases_are_dead(tmp_path, postgres):
    airflow, pod = Metadata(postgres, "3.4"), make_pod("scheduler-0", "pay", SCHEDULER)
    running = {"running": {"startedAt": format_time(time.time() - 60)}}
    pod["status"] |= {
        "podIP": "127.0.0.2",
        "containerStatuses": [{"name": "base", "state": running}],
    }
    with ExitStack() as stack:
        api = stack.enter_context(KubeApi())
        api.put(pod)
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        databases = {
            "pay": {"url": airflow.url, "interval_seconds": 0.2},
            "mute": {"url": f"postgresql://me:hunter2@127.0.0.1:{silent}/x", "timeout_seconds": 1},
            "lost": {"url_file": str(tmp_path / "absent")},
        }
        installs = {name: {"metadata_database": one} for name, one in databases.items()}
        exporter = stack.enter_context(
            run_exporter(tmp_path, installs=installs, kubernetes={"url": api.url})
        )
        for _ in range(8):
            stack.enter_context(closing(postgres.connect(source="127.0.0.2")))

        def read():
            held = exporter.metric(
                "database_held_connections", install="pay", component="scheduler"
            )
            up = [
                exporter.metric("database_up", install=one, view="scheduler") for one in databases
            ]
            return held, up

        wait_for(lambda: read() == (8, [1, 0, 0]), "the leak and the dead databases to show")

    assert "install lost, database metadata, scheduler view: cannot read" in exporter.output()
    assert "hunter2" not in exporter.output()
    airflow.engine.dispose()


def test_a_scrape_issues_no_query(tmp_path, postgres):
    databases = {"main": {"url": postgres.url(user="monitor"), "interval_seconds": 600}}
    sql = "SELECT max(query_start) FROM pg_stat_activity WHERE usename = 'monitor'"
    with run_exporter(tmp_path, installs={"pay": {"databases": databases}}) as exporter:
        wait_for(lambda: exporter.metric("database_up"))
        before = postgres.execute(sql)

        assert exporter.metric("database_connection_limit") == 97
        assert postgres.execute(sql) == before != [(None,)]


@pytest.mark.parametrize("with_database", [True, False])
def test_an_oom_killed_try_and_its_retry_are_one_trace(
    tmp_path, postgres, monkeypatch, with_database
):
    airflow, trace_id, start = Metadata(postgres, "3.4"), "ab" * 16, time.time() - 200
    first, second = (
        PodFacts(make_attempt(try_number=number), start=start + 60 * number)
        .up()
        .started(traceparent=SpanRef(trace_id, f"{number:016}").traceparent(), sends_span=True)
        for number in (1, 2)
    )
    first.exited(20, 137, "OOMKilled").used().shipped().deleted(23)
    second.ended(sent_span=True).exited().used().shipped().deleted(23)
    database = {"metadata_database": {"url": airflow.url, "interval_seconds": 0.2}}
    with otelcol(tmp_path / "otelcol") as collector:
        endpoint = collector.http_url if with_database else collector.grpc_url
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv(
            "OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf" if with_database else "grpc"
        )
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        with run_exporter(
            tmp_path, installs={"airflow": database if with_database else {}}
        ) as exporter:
            assert exporter.send(first.facts + second.facts) == 204
            wait_for(lambda: sum("attempt" in one["name"] for one in collector.spans()) == 2)
            assert wait_for(lambda: exporter.metric("exporter_spans_total", stage="sent"))
            if with_database:
                wait_for(lambda: exporter.metric("database_up", view="scheduler"))
                carrier = {"__var": {"traceparent": f"00-{trace_id}-{'9' * 16}-00"}}
                airflow.add_run("r1", "success", end_date=ago(0), context_carrier=carrier)
            else:
                exporter.stop()
            wait_for(lambda: any(one["name"] == "run.etl" for one in collector.spans()))
        spans = collector.spans()
    airflow.engine.dispose()

    names = {span["spanId"]: span["name"] for span in spans}
    links = Counter((names.get(span.get("parentSpanId")), span["name"]) for span in spans)
    assert {span["traceId"] for span in spans} == {trace_id}
    assert {link: n for link, n in links.items() if not link[0]} == {(None, "run.etl"): 1}
    assert links["run.etl", "attempt.load"] == links["attempt.load", "pull_and_init"] == 2
    (killed,) = (one for one in spans if one["attributes"].get("podlight.cause") == "oom_killed")
    assert killed["status"]["message"] == "out of memory"
    assert killed["resource"]["podlight.install"] == "airflow"
