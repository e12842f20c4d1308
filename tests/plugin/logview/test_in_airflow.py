"""Real tasks, a real agent and the strict Loki, read back through Airflow's own REST API."""

import copy
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import pytest
import urllib3

from podlight.config import stores
from podlight.model.attempt import AttemptId
from podlight.stores.appender import Appender
from tests.servers.loki import Loki
from tests.servers.store import Fault
from tests.stores.sample import make_origin
from tests.support.airflow import OTHER_VERSIONS, run_airflow
from tests.support.node import Node
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.airflows, pytest.mark.timeout(600)]

DAGS = Path(__file__).with_name("dags")
RUN = "run+1"
VERSIONS = [
    pytest.param(version, marks=pytest.mark.xdist_group(f"view-{version}"))
    for version in (None, *OTHER_VERSIONS)
]


class LogApi:
    def __init__(self, airflow, version, loki):
        self.airflow, self.version, self.loki = airflow, version, loki
        api = f"{airflow.url}/api/v{1 if airflow.is_2 else 2}"
        self.dags = f"{api}/dags"
        self.tasks = f"{api}/dags/viewed/dagRuns/{quote(RUN)}/taskInstances"
        self.login = {}
        if not airflow.is_2:
            token = urllib3.request("GET", f"{airflow.url}/auth/token", timeout=60).json()
            self.login["Authorization"] = f"Bearer {token['access_token']}"

    def get(self, path, accept="application/json", **query):
        url, headers = f"{self.tasks}/{path}".rstrip("/"), {"Accept": accept, **self.login}
        reply = urllib3.request("GET", url, fields=query, headers=headers, timeout=60)
        assert reply.status == 200, reply.data
        return reply

    def text(self, task, try_number=1, **query):
        """The log as the page fetches it."""
        accept = "text/plain" if self.airflow.is_2 else "application/x-ndjson"
        return self.get(f"{task}/logs/{try_number}", accept, **query).data.decode()

    def stored(self, task, ending, try_number=1, **query):
        """The log, once the store has it up to *ending*."""

        def probe():
            text = self.text(task, try_number, **query)
            return "read this log from Loki" in text and ending in text and text

        return wait_for(probe, f"{ending} in the log of {task}")

    def close(self, attempt):
        """Write the last closing line, as the exporter would."""
        text = '{"level":"info","event":"Log complete: 9 lines."}'
        line = (make_origin(attempt, component="exporter"), time.time_ns(), text)
        Appender(stores.Loki(url=self.loki.url)).append([line])


def start_webserver(airflow):
    config = "AUTH_ROLE_PUBLIC = 'Admin'\n"
    (airflow.home / "webserver_config.py").write_text(config)
    port = str(urlsplit(airflow.url).port)
    airflow.start("webserver", "--hostname", "127.0.0.1", "--port", port, "--workers", "1")

    def answers():
        try:
            return urllib3.request("GET", f"{airflow.url}/health", retries=False, timeout=60)
        except urllib3.exceptions.HTTPError:
            return None

    airflow.processes.wait_for(answers, "the webserver")


@pytest.fixture(scope="module", params=VERSIONS)
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    with Loki() as loki, Node(folder) as node:
        env = {
            "PODLIGHT_LOKI__URL": loki.url,
            "PODLIGHT_LOKI__GRAFANA_URL": "https://grafana.example",
            "PODLIGHT_INSTALL": "airflow",
            "PYTHONPATH": str(DAGS),
            "AIRFLOW__KUBERNETES_EXECUTOR__MULTI_NAMESPACE_MODE": "True",
            "AIRFLOW__KUBERNETES_EXECUTOR__NAMESPACE": "airflow",
            "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.default",
        }
        with run_airflow(folder, DAGS, request.param, env) as airflow:
            node.start(loki={"url": loki.url}, kubernetes=False)
            airflow.trigger("viewed", run_id=RUN)
            scheduler = airflow.start_component("scheduler")
            airflow.start_component("triggerer")
            if airflow.is_2:
                start_webserver(airflow)
            # Airflow fails a task that resumes before its scheduler has seen it leave the executor.
            left = re.compile("Received executor event.*task_id='deferred'")
            wait_for(lambda: left.search(scheduler.read_text()), "the deferral", 300)
            (airflow.home / "bell").touch()
            # Asking Airflow again and again would take the CPU from its tasks.
            for last in ("before the gate", "after deferring", "in try 2", "to zero", "to one"):
                wait_for(lambda: last in "".join(loki.lines(component="task")), last, 200)  # noqa: B023
            wait_for(lambda: "ago" in "".join(loki.lines(task_id="expired")), "expired", 200)
            airflow.stop_component("triggerer")
            yield LogApi(airflow, request.param, loki)


def test_a_running_task_is_served_and_a_token_brings_only_what_is_new(site):
    site.stored("running", "before the gate")
    first = site.get("running/logs/1").json()
    with ThreadPoolExecutor() as pool:
        # The task ends while the store holds up this request, which is then the page's last.
        site.loki.hang = True
        last = pool.submit(site.text, "running")
        (site.airflow.home / "gate").touch()
        ended = "select 1 from task_instance where task_id = 'running' and state = 'success'"
        wait_for(lambda: site.airflow.query(ended), "the task's end", 200)
        site.loki.hang = False
        wait_for(lambda: "after the gate" in "".join(site.loki.lines()), "the last line")
        site.close(AttemptId("viewed", "running", RUN, -1, 1))
        # Airflow 2's page always makes one more request.
        assert "Log complete" in (site.text("running") if site.airflow.is_2 else last.result())
    second = site.get("running/logs/1", token=first["continuation_token"]).json()
    gates = [re.findall(r"(\w+) the gate", str(one["content"])) for one in (first, second)]
    assert gates == [["before"], ["after"]]


def test_a_killed_task_has_each_line_once_and_then_its_closing_line(site):
    attempt = AttemptId("viewed", "killed", RUN, -1, 1)
    site.stored("killed", "count 299")
    closing = (make_origin(attempt, component="exporter"), time.time_ns(), "died of SIGKILL")
    Appender(stores.Loki(url=site.loki.url)).append([closing, closing])
    found = re.findall(r"count \d+|died of SIGKILL", site.text("killed"))
    assert found == [*(f"count {number:03}" for number in range(300)), "died of SIGKILL"]


def test_an_earlier_try_has_its_levels_groups_and_traceback(site):
    text = site.stored("retried", "no luck")
    assert re.findall(r"careful in try (\d)", text) == ["1"]
    assert re.findall(r"careful in try (\d)", site.stored("retried", "careful", 2)) == ["2"]
    if site.airflow.is_2:
        assert re.search(r"^\[20.*\] \{viewed.py:\d+\} WARNING - careful in try 1$", text, re.M)
        assert " INFO - ::group::Mine\n" in text
        assert "\nValueError: no luck\n" in text
    else:
        records = {one["event"]: one for one in map(json.loads, text.splitlines())}
        assert records["careful in try 1"]["level"] == "warning"
        assert "::group::Mine" in records
        assert records["Task failed with exception"]["error_detail"][0]["exc_value"] == "no luck"


def test_each_map_index_has_its_own_log(site):
    texts = [site.stored("mapped", "mapped to", map_index=index) for index in (0, 1)]
    assert [re.findall(r"mapped to (\w+)", text) for text in texts] == [["zero"], ["one"]]


def test_a_deferred_task_has_its_triggers_lines_between_its_own(site):
    found = re.findall(r"\w+ deferring|in the trigger", site.stored("deferred", "after deferring"))
    assert found == ["before deferring", "in the trigger", "after deferring"]


def test_each_pass_of_a_loop_has_its_own_log(site):
    if "region_id" not in str(site.airflow.query("pragma table_info(task_instance)")):
        assert not site.loki.lines(task_id="looped.step")  # Loops came with Airflow 3.4.
        return
    wait_for(lambda: site.loki.lines(task_id="looped.step", loop=1), "the second pass", 240)
    rows = site.get("", task_id="looped.step").json()["task_instances"]
    places = [{name: row[name] for name in ("region_id", "region_index")} for row in rows]
    texts = [site.stored("looped.step", "in a pass", **place) for place in places]
    passes = [found for text in texts for found in re.findall(r"in a pass at \d+", text)]
    assert len(passes) == len(set(passes)) == 2


def test_without_the_store_airflows_own_log_is_shown(site):
    site.loki.outage = Fault(503, b"down for lunch")
    try:
        text = site.text("expired")
    finally:
        site.loki.outage = None
    assert "down for lunch" in text
    assert text.count("from long ago") == 1

    site.loki.entries = [one for one in site.loki.entries if one.fields.get("task_id") != "expired"]
    text = site.text("expired")
    assert "got no lines of this attempt" in text
    assert text.count("from long ago") == 1


def test_a_log_that_an_agent_has_only_begun_to_ship_is_airflows_own(site):
    wait_for(lambda: "from long ago" in "".join(site.loki.lines(task_id="behind")), "the task", 200)
    ended = "select 1 from task_instance where task_id = 'behind' and state = 'success'"
    wait_for(lambda: site.airflow.query(ended), "the task's end")
    own = [one for one in site.loki.entries if one.fields.get("task_id") == "behind"]
    site.loki.entries = [one for one in site.loki.entries if one not in own[1:]]
    text = site.text("behind")
    assert "That log is incomplete" in text
    assert text.count("from long ago") == 1


def test_a_pod_in_the_namespace_that_the_row_names_is_shown(site):
    site.stored("elsewhere", "from long ago")
    sql = "select hostname from task_instance where task_id = 'elsewhere'"
    ((hostname,),) = site.airflow.query(sql)
    attempt, now = AttemptId("viewed", "elsewhere", RUN, -1, 1), time.time_ns()
    places = [("ml", hostname.partition(".")[0]), ("ml", "stranger"), ("pay", hostname)]
    Appender(stores.Loki(url=site.loki.url)).append(
        [
            (make_origin(attempt, install=one, pod=pod), now, f"in {one}/{pod}")
            for one, pod in places
        ]
    )
    assert re.findall(r"in (ml|pay)/([\w-]+)", site.text("elsewhere")) == places[:1]


def test_a_recreated_run_shows_its_own_lines_and_a_cleared_one_keeps_its_earlier_try(site):
    site, run = copy.copy(site), f"{site.dags}/recreated/dagRuns"
    site.tasks = f"{run}/again/taskInstances"

    def call(method, url, body=None):
        reply = urllib3.request(method, url, json=body, headers=site.login, timeout=60)
        assert reply.status < 300, reply.data

    def execute(name, try_number, *request):
        (site.airflow.home / "execution").write_text(name)
        call(*request)
        wait_for(lambda: f"execution {name}" in "".join(site.loki.lines()), name, 200)
        site.airflow.wait_for_run("recreated", "again")
        site.close(AttemptId("recreated", "refill", "again", -1, try_number))

    def read(try_number):
        return re.findall(r"execution [ABC]|Log complete", site.text("refill", try_number))

    create = (
        "POST",
        run,
        {"dag_run_id": "again", **({} if site.airflow.is_2 else {"logical_date": None})},
    )
    execute("A", 1, *create)
    call("DELETE", f"{run}/again")
    execute("B", 1, *create)
    assert read(1) == ["execution B", "Log complete"]
    execute("C", 2, "POST", f"{run}/again/clear", {"dry_run": False})
    assert (read(1), read(2)) == (["execution B", "Log complete"], ["execution C", "Log complete"])


def test_the_log_and_the_external_button_link_to_the_attempt_in_grafana(site):
    (url,) = re.findall(r'Open in Grafana: ([^\s"]+)', site.text("retried", 2))
    assert url.startswith("https://grafana.example/d/podlight-logs?")
    variables = parse_qs(urlsplit(url).query)
    assert (variables["var-run_id"], variables["var-try_number"]) == ([RUN], ["2"])
    if site.airflow.is_2:
        (date,) = site.airflow.query("select execution_date from dag_run where dag_id = 'viewed'")[
            0
        ]
        query = {"dag_id": "viewed", "task_id": "retried", "execution_date": f"{date}+00:00"}
        page = f"{site.airflow.url}/redirect_to_external_log"
        reply = urllib3.request(
            "GET", page, fields={**query, "try_number": 2}, redirect=False, timeout=60
        )
        button = reply.headers["Location"]
    elif site.version == "3.0":
        return  # It has no such button.
    else:
        button = site.get("retried/externalLogUrl/2").json()["url"]
    assert button.partition("&from=")[0] == url.partition("&from=")[0]
