"""The demo's real tasks, read back from a real VictoriaLogs and counted by a real Prometheus."""

import json
from collections import Counter

import pytest
import urllib3

from podlight.config.load import load_settings
from podlight.demo.run import PASSWORD
from tests.demo.running import start_demo
from tests.servers.prometheus import prometheus, promtool
from tests.servers.victoria_logs import victoria_logs
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("demo")]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with victoria_logs(tmp_path_factory.mktemp("store")) as server:
        yield server


@pytest.fixture(scope="module")
def demo(store, tmp_path_factory):
    env = {
        "PODLIGHT_LOKI__URL": store.loki_url,
        "PODLIGHT_SPLUNK__URL": store.splunk_url,
        "PODLIGHT_SPLUNK__TOKEN": "any",
    }
    with start_demo(tmp_path_factory.mktemp("demo"), env=env) as demo:
        demo.wait_until(lambda: "Ctrl-C stops" in demo.output, "the table")
        demo.settings = load_settings(demo.folder / "podlight.yaml", {})
        yield demo


@pytest.mark.parametrize("sender", ["loki", "splunk"])
def test_each_attempt_has_airflows_own_lines_once_and_in_order(demo, store, sender):
    read = getattr(store, f"{sender}_lines")
    events = []
    for task, map_index, try_number, _ in demo.list_airflows_attempts():
        expected = demo.read_airflows_log(task, map_index, try_number)
        ids = {"dag_id": "demo", "task_id": task, "run_id": "first", "component": "task"}
        ids |= {"map_index": map_index, "try_number": try_number}
        wait_for(lambda: len(read(**ids)) >= len(expected), task)  # noqa: B023  Called at once.
        assert [json.loads(line)["event"] for line in read(**ids)] == expected
        events += expected
    assert {"row 2000 of 2000", "printed ***", "the last line before SIGKILL"} <= set(events)


def test_the_secret_is_nowhere_in_the_store(demo, store):
    everything = json.dumps(store.query("*"))
    assert "printed ***" in everything
    assert PASSWORD not in everything


def test_prometheus_counts_what_airflow_counts(demo, tmp_path):
    expected = Counter((task, state) for task, _, _, state in demo.list_airflows_attempts())
    with prometheus(tmp_path, {"podlight": demo.settings.exporter.listen}) as server:

        def count():
            series = server.query('podlight_task_attempts_total{dag_id="demo"} > 0')
            return Counter({(labels["task_id"], labels["state"]): n for labels, n in series})

        wait_for(lambda: count().total() >= expected.total(), "every attempt to be counted")
        assert count() == expected
        for name in ("duration_seconds_total", "cpu_seconds_total", "peak_memory_bytes"):
            series = server.query(f'podlight_task_{name}{{dag_id="demo"}} > 0')
            tasks = {labels["task_id"] for labels, _ in series}
            assert tasks == {task for task, _ in expected}


def test_promtool_finds_no_fault_in_the_metrics(demo):
    for address in (demo.settings.exporter.listen, demo.settings.agent.listen):
        text = urllib3.request("GET", f"http://{address}/metrics", timeout=60).data.decode()
        assert "podlight_" in text
        promtool("check", "metrics", text=text)


def test_sigterm_ends_it_and_all_that_it_started(demo):
    demo.process.terminate()
    assert demo.wait() == 0
    assert demo.list_survivors() == []
