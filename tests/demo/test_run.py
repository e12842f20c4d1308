"""The whole pipeline on a real Airflow, from one command."""

import json
import shlex
import signal
import socket

import pytest

from podlight.demo.run import PASSWORD
from tests.demo.running import start_demo
from tests.support.exporter import run_command

pytestmark = pytest.mark.xdist_group("demo")

ATTEMPTS = [
    ("chatty", -1, 1, "success"),
    ("flaky", -1, 1, "failed"),
    ("flaky", -1, 2, "success"),
    ("killed", -1, 1, "failed"),
    ("mapped", 0, 1, "success"),
    ("mapped", 1, 1, "success"),
    ("secret", -1, 1, "success"),
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    # It must keep away from the user's own Airflow.
    env = {"AIRFLOW__CORE__EXECUTOR": "Missing", "AIRFLOW_CONFIG": "/missing/airflow.cfg"}
    with start_demo(tmp_path_factory.mktemp("demo"), "--once", env=env) as demo:
        assert demo.wait() == 0, demo.output
        yield demo


def test_the_table_has_a_row_for_every_attempt(demo):
    table = demo.output.split("\n\n")[1].splitlines()
    for task in {attempt[0] for attempt in ATTEMPTS}:
        rows = [row for row in table if task in row.replace("[", " ").split()[:4]]
        assert len(rows) == sum(attempt[0] == task for attempt in ATTEMPTS), demo.output
        assert all("MiB" in row for row in rows)


def test_every_attempt_has_airflows_state_and_its_figures(demo):
    found = json.loads(demo.podlight("attempts", "demo", "--json"))
    keys = sorted(
        (one["task_id"], one["map_index"], one["try_number"], one["state"]) for one in found
    )
    assert keys == demo.list_airflows_attempts() == ATTEMPTS
    for one in found:
        assert min(one["duration_seconds"], one["cpu_seconds"]) > 0
        assert one["peak_memory_bytes"] > (200 << 20 if one["task_id"] == "killed" else 0)
        assert one["log"]["state"] == "complete"


def test_the_killed_tasks_log_has_its_last_line_and_its_cause(demo):
    log = demo.podlight("logs", "demo", "killed")
    assert "the last line before SIGKILL" in log
    assert "SIGKILL" in log.partition("the last line before SIGKILL")[2]


def test_the_commands_that_it_advises_work(demo):
    advised = demo.output.partition("Look closer")[2].splitlines()
    advised = [shlex.split(line)[1:] for line in advised if "podlight " in line]
    assert len(advised) >= 3
    for arguments in advised:
        assert demo.podlight(*arguments)


def test_it_shows_a_late_run_and_a_shared_error(demo):
    assert "later than usual. `load` " in demo.output
    assert "3 failures in 3 tasks of 3 DAGs" in demo.output
    shared, killed = json.loads(demo.podlight("errors", "--json"))
    assert (shared["pattern"], shared["count"]) == ("the warehouse hung up on session <*>", 3)
    assert shared["example"]["frames"][-1] in ("example.py:flaky", "history.py:extract")
    assert killed["cause"] == "killed"
    assert "New error." in demo.podlight("logs", "demo", "killed")
    assert "Also hit 2 other tasks since" in demo.podlight("logs", "--grep", "Also hit")


def test_it_ends_with_a_report_of_the_run(demo):
    assert ".podlight/report.html" in demo.output
    assert "killed" in (demo.folder / "report.html").read_text()


def test_the_secret_is_in_none_of_its_files(demo):
    assert "printed ***" in demo.podlight("logs", "demo", "secret")
    for file in demo.folder.rglob("*"):
        assert not file.is_file() or PASSWORD.encode() not in file.read_bytes(), file


def test_no_process_is_left(demo):
    assert demo.list_survivors() == []


def test_ctrl_c_while_it_starts_leaves_no_process(tmp_path):
    with start_demo(tmp_path) as demo:
        demo.wait_until((demo.folder / "airflow/airflow.db").exists, "Airflow to start")
        demo.process.send_signal(signal.SIGINT)
        assert demo.wait() == 130
    assert demo.list_survivors() == []
    assert "Traceback" not in demo.output


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["--runs", "2"], "--runs needs --dags"),
        (["--dags", "missing"], "--dags missing is not a folder"),
        (["--dags", ".podlight/airflow"], "which the demo empties"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_deleted(tmp_path, options, problem):
    (tmp_path / ".podlight/airflow").mkdir(parents=True)
    result = run_command("demo", *options, cwd=tmp_path)
    assert (result.returncode, problem in result.stderr) == (1, True)
    assert (tmp_path / ".podlight/airflow").exists()


def test_a_taken_port_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with start_demo(tmp_path, "--port", str(port)) as demo:
            assert demo.wait() == 1
    assert demo.output == f"podlight: cannot listen on 127.0.0.1:{port}: Address already in use\n"
