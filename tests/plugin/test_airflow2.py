"""What only Airflow 2 has, such as tools that share a process with the plugin."""

import json
import socket

import pytest

from podlight.model.log_format import DUPLICATE_SUFFIX
from tests.plugin.conftest import DAGS
from tests.plugin.consoles import CANARY, Printed

ONLY_VERSION = "2.11"


@pytest.fixture(scope="module")
def run_case(airflow):
    """Runs the pod command of one of this module's cases."""
    cases = ["gevent", "elasticsearch", "unstarted", "unfollowed"]
    tasks = ["speak", "speak", "impersonated", "speak"]
    runs = airflow.queue("pods", list(zip(tasks, cases, strict=True)))
    commands = dict(zip(cases, runs, strict=True))
    return lambda case, **env: Printed(airflow.run_pod(commands[case], **env).stdout)


def test_a_task_ends_and_keeps_its_lines_under_gevent(run_case, airflow, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from gevent import monkey\nmonkey.patch_all()\n")
    printed = run_case("gevent", PYTHONPATH=f"{tmp_path}:{airflow.env['PYTHONPATH']}")
    assert printed.ended().error == "raised ***"
    assert printed.ended().error_frames == ("cases.py:speak",)
    assert [printed.events().count(line) for line in ("printed ***", "child ***")] == [1, 1]


def test_elasticsearchs_own_records_stay_on_the_console(run_case):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        printed = run_case(
            "elasticsearch",
            AIRFLOW__LOGGING__REMOTE_LOGGING="True",
            AIRFLOW__ELASTICSEARCH__HOST="http://{}:{}".format(*unused.getsockname()),
            AIRFLOW__ELASTICSEARCH__WRITE_STDOUT="True",
            AIRFLOW__ELASTICSEARCH__JSON_FORMAT="True",
        )
    ours, theirs = sorted(
        (line for line in printed.lines() if "printed ***" in line), key=lambda one: "log_id" in one
    )
    assert json.loads(ours)["event"] == json.loads(theirs)["message"] == "printed ***"
    assert theirs.encode().endswith(DUPLICATE_SUFFIX)
    assert printed.data.count(b'"message": "end_of_log"') == 1
    assert CANARY.encode() not in printed.data


def test_a_process_that_dies_before_it_reaches_the_task_has_both_facts(run_case, tmp_path, airflow):
    # Airflow 2 waits for ever for a process that exits at once. It cleans up with sudo.
    for name, script in {"airflow": "sleep 2; exit 7", "sudo": 'exec "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    printed = run_case("unstarted", PATH=f"{tmp_path}:{airflow.env['PATH']}")
    assert printed.started().start_date
    assert (printed.ended().state, printed.ended().exit_code) == ("failed", 7)


def test_a_shared_console_gets_no_raw_output_if_the_job_cannot_follow_its_task(run_case, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import wrapt\n"
        "def change(module):\n"
        "    module.AttemptReporter.prepare = None\n"
        "wrapt.register_post_import_hook(change, 'podlight_airflow.reporter')\n"
    )
    path = f"{tmp_path}:{DAGS}"
    printed = run_case("unfollowed", PYTHONPATH=path, AIRFLOW_IS_K8S_EXECUTOR_POD="False")
    assert b"Running <TaskInstance: pods.speak" in printed.data
    assert CANARY.encode() not in printed.data
