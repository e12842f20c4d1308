"""A real exporter, `podlight jobs` and doctor's check."""

import json

import msgspec
import pytest

from podlight.config.settings import Settings
from podlight.doctor.exporter import check_routes
from podlight.doctor.glue import check_glue
from tests.servers.glue import REGION
from tests.support.exporter import run_command, run_exporter
from tests.support.waiting import wait_for

ACCOUNTS = {"main": {"region": REGION, "requests_per_second": 1000}}


def test_jobs_lists_what_the_exporter_has_read(glue, tmp_path):
    run = glue.add_run("sales\x1b[2J", seconds=900)
    with run_exporter(tmp_path, glue=ACCOUNTS) as exporter:
        wait_for(lambda: exporter.request("GET", "/v1/jobs").json()["runs"], "the run")
        assert exporter.request("GET", "/v1/jobs?state=dead").status == 400
        assert exporter.metric("glue_requests_total", outcome="ok") >= 4
        table, listed = (
            run_command("jobs", "--config", exporter.config_file, *more).stdout
            for more in ((), ("--json",))
        )
    assert [(one["run_id"], one["cost"]) for one in json.loads(listed)] == [(run["Id"], 1.10)]
    assert "sales\\x1b[2J  succeeded   15 min  10 G.1X workers  1.10" in table


@pytest.mark.parametrize("denied", ["", "GetJobs", "GetJobRuns", "GetJobRun", "GetTags"])
def test_doctor_tries_each_permission(glue, denied):
    glue.add_job("sales")
    glue.refuse = lambda action, _: action == denied and "AccessDeniedException"
    (finding,) = check_glue(msgspec.convert({"glue": ACCOUNTS}, Settings))
    assert finding.status == ("failed" if denied else "ok")
    assert finding.detail.startswith(f"glue:{denied}: AccessDenied" if denied else "1 job in")


def test_doctor_accepts_a_route_for_a_jobs_team_tag():
    route = {"url": "json://127.0.0.1/unused", "teams": ["ml"], "installs": ["glue.main"]}
    config = {"glue": ACCOUNTS, "installs": {"airflow": {}}, "tracker": {"routes": {"ml": route}}}
    assert [one.status for one in check_routes(msgspec.convert(config, Settings))] == ["ok"]


@pytest.mark.parametrize(
    ("accounts", "error"),
    [
        ({"a/b": {"region": REGION}}, "may hold only"),
        ({"main": {"region": "Ireland"}}, "region"),
        ({"main": {"region": REGION, "install": "a b"}}, "may hold only"),
        ({"main": {"region": REGION, "role_arn": "reader"}}, "role_arn must look like"),
    ],
)
def test_a_wrong_setting_is_named(accounts, error):
    with pytest.raises(msgspec.ValidationError, match=error):
        msgspec.convert({"glue": accounts}, Settings)
