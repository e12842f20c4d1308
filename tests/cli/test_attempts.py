"""`attempts`, `explain`, `advise` and `report`, on a ledger and through a real exporter."""

import json
import os
import pty
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from podlight.cli.app import build_app
from tests.support.exporter import run_command, run_exporter
from tests.support.facts import PodFacts, make_attempt
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("commands")

DAY = 86400
MIDNIGHT = time.time() // DAY * DAY - 2 * DAY
"""In UTC, which is 09:00 in the exporter's time zone."""


def run_task(task, start, install="pay", owner="anna", map_index=-1, **ended):
    pod = PodFacts(make_attempt(task, map_index=map_index), install=install, start=start).up()
    ti_id = f"{task}-{map_index}-{start}"
    pod.started(owner=owner, ti_id=ti_id, run_started_at=start - start % 3600)
    return pod.ended(**ended).exited().used().shipped().deleted(23)


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    failure = {"state": "failed", "error_type": "KeyError", "error": "'id'"}
    pods = [
        run_task("evening", MIDNIGHT - 10 * 3600, install="ml", owner="bert, carla"),
        run_task("night", MIDNIGHT - 8 * 3600, install="ml", owner="bertram"),
        run_task("refill", MIDNIGHT, **failure),
        run_task("refill", MIDNIGHT + 3600),
        *(
            run_task("fan", MIDNIGHT + n, map_index=n, **(failure if n < 2 else {}))
            for n in range(5)
        ),
    ]
    settings = {"installs": {"ml": {"team": "research"}}, "tracker": {"timezone": "Asia/Tokyo"}}
    with run_exporter(tmp_path_factory.mktemp("commands"), **settings) as exporter:
        for pod in pods:
            assert exporter.send(pod.facts) == 204
        count = lambda: exporter.request("GET", "/v1/report").json()["period"]["totals"]  # noqa: E731
        wait_for(lambda: count()["attempts"] == len(pods), "the attempts to be priced")
        yield exporter


@pytest.fixture(params=["ledger", "api"])
def podlight(request, exporter, monkeypatch):
    if request.param == "api":
        monkeypatch.setenv("PODLIGHT_EXPORTER__URL", exporter.url)
    else:
        monkeypatch.setenv("PODLIGHT_CONFIG", str(exporter.config_file))
    return lambda arguments: CliRunner().invoke(build_app([]), arguments.split())


def list_tasks(result):
    return {one["task_id"] for one in json.loads(result.stdout)}


def test_attempts_takes_the_filters_and_dates_of_report(podlight):
    date = time.strftime("%Y-%m-%d", time.gmtime(MIDNIGHT))
    assert list_tasks(podlight("attempts --json --team research")) == {"evening", "night"}
    assert list_tasks(podlight("attempts --json --owner bert")) == {"evening"}
    assert list_tasks(podlight(f"attempts --json --until {date}")) == {"evening"}
    assert list_tasks(podlight(f"attempts --json --since {date} --until {date}T08:00")) == {"night"}
    assert list_tasks(podlight("attempts --json --since 1h")) == set()


def test_a_wrong_filter_is_named(podlight):
    assert "is it 'research'?" in str(podlight("attempts --team reserch").exception)
    assert "--until must look like" in str(podlight("attempts --until 30").exception)
    assert "but none with DAG 'x'" in podlight("attempts x --team research").stderr


def test_two_executions_of_a_run_are_told_apart_and_can_be_chosen(podlight):
    header, *rows = (line.split() for line in podlight("attempts etl refill").stdout.splitlines())
    assert "EXECUTION" in header
    assert [row[5:8] for row in rows] == [["1", "1", "success"], ["0", "1", "failed"]]
    latest = podlight("explain etl refill")
    assert "run r1, execution 1, try 1" in latest.stdout
    assert "--execution 0" in latest.stderr
    assert "Failed: KeyError" in podlight("explain etl refill --execution 0").stdout


def test_explain_summarises_a_mapped_task_unless_an_index_is_given(podlight):
    lines = podlight("explain etl fan").stdout.splitlines()
    assert lines[2:4] == [
        "2 of 5 instances failed; 3 succeeded.",
        "  [0, 1] Failed: KeyError: 'id'.",
    ]
    fields = json.loads(podlight("explain etl fan --json").stdout)
    assert (fields["map_index"], fields["instances"]) == (0, {"failed": 2, "success": 3})
    assert podlight("explain etl fan[4]").stdout.splitlines()[2] == "Succeeded."


def test_advise_says_why_a_task_has_no_advice(podlight):
    assert podlight("advise etl fan").stdout.endswith("[pay] etl.fan  3 of 20 samples\n")


def test_the_report_is_text_on_a_terminal_and_html_in_a_pipe(exporter):
    assert (
        run_command("report", "--config", exporter.config_file)
        .stdout.lstrip()
        .startswith("<!DOCTYPE")
    )
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "podlight", "report", "--config", exporter.config_file]
    with subprocess.Popen(command, stdout=terminal), open(screen, "rb") as shown:
        first = shown.readline()
    os.close(terminal)
    assert first == b"Airflow report for all installs\r\n"
