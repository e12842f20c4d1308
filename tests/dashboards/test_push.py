"""`podlight dashboards`, from the wheel, where there is `grafana-client` and no Foundation SDK."""

import base64
import copy
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from podlight_dashboards.rules import ALERTS
from tests.dashboards.grafana import Grafana
from tests.dashboards.shipped import DASHBOARDS, ROOT

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("push")]
BIN = ROOT / ".tools" / "grafana" / "bin"


@pytest.fixture(scope="module", autouse=True)
def _install_wheel(tmp_path_factory):
    uv, folder = Path(sys.executable).with_name("uv"), tmp_path_factory.mktemp("wheel")
    build = ["build", "--wheel", "--no-build-isolation", "-p", sys.executable, "-o", folder, ROOT]
    subprocess.run([uv, *build], check=True)
    install = ["pip", "install", "--no-deps", "--reinstall", "--compile", "-p", BIN / "python"]
    subprocess.run([uv, *install, *folder.glob("*.whl")], check=True)


@pytest.fixture
def grafana():
    with Grafana() as server:
        yield server


def run(*arguments, token="s3cret"):
    command = [BIN / "podlight", "dashboards", *arguments]
    return subprocess.run(command, env={"GRAFANA_TOKEN": token}, text=True, capture_output=True)


def push(url, *options, **token):
    done = run("push", "--url", url, *options, **token)
    assert done.returncode == 0, done.stderr
    return [line.split()[0] for line in done.stdout.splitlines()]


def refusal(url, *options, **token):
    done = run("push", "--url", url, *options, **token)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "s3cret" not in line
    return line


def list_folders(grafana):
    return {folder for _, folder in grafana.dashboards.values()}


def test_the_wheel_exports_without_the_sdk(tmp_path):
    assert not list(BIN.parent.glob("lib/*/site-packages/grafana_foundation_sdk"))

    assert run("export", tmp_path).returncode == 0
    assert len(list(tmp_path.iterdir())) == len(DASHBOARDS) + 2


def test_a_second_push_changes_nothing(grafana):
    assert push(grafana.url) == ["created"] * len(DASHBOARDS)
    assert [grafana.folders[uid]["title"] for uid in list_folders(grafana)] == ["Podlight"]
    assert not grafana.rules
    grafana.writes.clear()

    assert push(grafana.url) == ["unchanged"] * len(DASHBOARDS)
    assert grafana.writes == []


def test_a_dashboard_is_brought_up_to_date_where_it_is(grafana):
    grafana.folders["mine"] = {"uid": "mine", "title": "Mine"}
    grafana.dashboards["podlight-task"] = {"uid": "podlight-task", "version": 4}, "mine"

    assert push(grafana.url).count("updated") == 1
    assert grafana.dashboards["podlight-task"][0]["panels"] == DASHBOARDS["task"]["panels"]
    assert list_folders(grafana) == set(grafana.folders) == {"mine"}


def test_a_named_folder_takes_everything_and_keeps_it(grafana):
    grafana.folders["deep"] = {"uid": "deep", "title": "Airflow"}
    grafana.nested.add("deep")
    push(grafana.url, "--alerts", "--folder", "Data platform")
    push(grafana.url, "--alerts", "--folder", "deep")
    push(grafana.url, "--alerts")

    assert list_folders(grafana) == {one["folderUID"] for one in grafana.rules.values()} == {"deep"}
    assert [one["title"] for one in grafana.folders.values()] == ["Airflow", "Data platform"]


def test_rules_follow_the_values_and_leave_others_alone(grafana, tmp_path):
    grafana.rules["theirs"] = {"uid": "theirs", "folderUID": "f0", "ruleGroup": "theirs"}
    push(grafana.url, "--alerts")
    first = copy.deepcopy(grafana.rules)
    push(grafana.url, "--alerts")
    assert grafana.rules == first
    assert len(first) == len(ALERTS) + 1

    values = tmp_path / "values.yaml"
    values.write_text("alerts: {disabled: [PodlightTaskSlow], thresholds: {lag_seconds: 77}}")
    push(grafana.url, "--alerts", "--values", values)

    assert first.keys() - grafana.rules.keys() == {"podlighttaskslow"}
    rule = grafana.rules["podlightshippinglags"]
    assert rule["data"][0]["datasourceUid"] == "p1"
    assert "> 77)" in rule["data"][0]["model"]["expr"]
    assert "{{ $values.A.Value | humanizeDuration }}" in rule["annotations"]["summary"]
    assert rule["annotations"]["runbook_url"].startswith(f"{grafana.url}/d/podlight-runbooks?")


def test_one_of_several_prometheuses_must_be_named_before_anything_is_written(grafana):
    grafana.sources.append({"uid": "p2", "name": "Thanos", "type": "prometheus"})

    assert refusal(grafana.url, "--alerts").endswith("'Prom', 'Thanos'")
    assert grafana.writes == []
    push(grafana.url, "--alerts", "--datasource", "Thanos")
    assert {rule["data"][0]["datasourceUid"] for rule in grafana.rules.values()} == {"p2"}


def test_a_login_a_path_and_a_private_authority_work_together(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Grafana("/grafana", tls=tls) as grafana:
        grafana.authorization = f"Basic {base64.b64encode(b'me:s3cret@').decode()}"
        url = grafana.url.replace("//", "//me:s3cret%40@") + "/grafana/"

        assert "certificate verify failed" in refusal(url, token="")
        push(url, "--alerts", "--ca-file", tmp_path / "ca.pem", token="")

    assert "s3cret" not in str(grafana.rules)


def test_a_wrong_token_is_named_as_the_cause(grafana, tmp_path):
    assert "401 'Invalid API key': set GRAFANA_TOKEN" in refusal(grafana.url, token="wrong")

    (tmp_path / "token").write_text("s3cret\n")
    push(grafana.url, "--token-file", tmp_path / "token", token="wrong")


@pytest.mark.parametrize(
    ("status", "text"), [(200, "does not answer as Grafana"), (502, "answered 502")]
)
def test_another_servers_page_is_one_line(grafana, status, text):
    grafana.page = status, b"<html>\nSign in\n</html>"

    assert text in refusal(grafana.url)


def test_a_grafana_that_is_gone_is_one_line():
    with Grafana() as grafana:
        pass

    assert refusal(grafana.url).endswith("Connection refused")
