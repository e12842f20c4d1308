"""A real agent, doctor and the appender against a real OpenTelemetry Collector."""

import pytest

from podlight.config.settings import Settings
from podlight.config.stores import Otlp
from podlight.doctor.writing import check_stores
from podlight.model.lines import CONTINUES
from podlight.stores.appender import Appender
from tests.servers.otelcol import otelcol
from tests.stores.sample import START, make_origin
from tests.support.node import attempt
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.servers


def test_the_collector_takes_spooled_lines_closing_lines_and_doctors_request(node, tmp_path):
    lines = ["plain", "", 'é "日" \t🚀', *map(str, range(3000)), "x" * 255_000]
    agent = node.start(otlp={"url": f"http://127.0.0.1:{free_port()}"})
    log = node.task("load")
    log.print(*lines, nanos=START)
    wait_for(lambda: agent.metric("send_errors_total", store="otlp"))
    agent.kill()
    with otelcol(tmp_path / "collector") as collector:
        store = Otlp(url=collector.http_url)
        assert [one.status for one in check_stores(Settings(otlp=store), write=False)] == ["ok"]
        node.start(otlp={"url": store.url})
        node.finish(log)
        assert node.facts.delivered(attempt("load")).lost == {}
        assert Appender(store).append([(make_origin(component="exporter"), START, "done")]) == 0
        wait_for(lambda: len(collector.logs()) == len(lines) + 2, "every record")
        *records, closing = collector.logs()

    *texts, head, tail = [record["body"]["stringValue"] for record in records]
    assert [*texts, head.removesuffix(CONTINUES) + tail] == lines
    times = [int(record["timeUnixNano"]) for record in records]
    assert (times[0], times) == (START, sorted(set(times)))
    wanted = {**attempt("load").fields(), "k8s.namespace.name": "airflow", "pod": "load"}
    assert all(wanted.items() <= record["resource"].items() for record in records)
    assert (closing["body"]["stringValue"], closing["resource"]["component"]) == (
        "done",
        "exporter",
    )
