"""The command, against a real agent and a real exporter."""

import json
import re

import pytest

from podlight.doctor.run import detect_parts
from tests.doctor.support import list_statuses, make_settings, run_doctor
from tests.servers.kube_api import make_pod
from tests.support.exporter import run_command, run_exporter
from tests.support.waiting import free_port, wait_for


@pytest.mark.parametrize(
    ("settings", "has_airflow", "has_collector", "parts"),
    [
        ({"agent": {"node": "a", "listen": ":9464"}}, False, True, ["agent"]),
        (
            {"agent": {"listen": ":9464"}, "exporter": {"listen": ":9465"}},
            False,
            True,
            ["exporter"],
        ),
        ({"agent": {"node": "a"}, "exporter": {"listen": ":9465"}}, True, False, ["airflow"]),
        ({}, False, True, []),
    ],
)
def test_each_pod_checks_its_own_part(settings, has_airflow, has_collector, parts):
    assert detect_parts(make_settings(**settings), has_airflow, has_collector) == parts


def test_a_healthy_system_passes_until_its_token_is_wrong_or_its_exporter_stops(
    node, loki, tmp_path
):
    (token := tmp_path / "token").write_text("right")
    (own_token := tmp_path / "own-token").write_text("right")
    node.task("load")
    node.api.put({**make_pod("node-1"), "kind": "Node", "spec": {}, "status": {}})
    common = {"loki": {"url": loki.url}, "kubernetes": {"url": node.api.url}}
    access = {"agent_token_file": str(token)}
    with run_exporter(tmp_path / "exporter", exporter=access, **common) as exporter:
        link = {"exporter_url": exporter.url, "exporter_token_file": str(own_token)}
        agent = node.start(agent=link, **common)
        wait_for(lambda: not agent.metric("problem") and exporter.metric("exporter_watch_up") == 3)
        config = json.loads((node.folder / "agent-0.yaml").read_text())
        config["exporter"] = json.loads(exporter.config_file.read_text())["exporter"]
        (file := tmp_path / "both.yaml").write_text(json.dumps(config))

        code, findings = run_doctor("agent", "exporter", "--at", "127.0.0.1", "--config", file)
        assert (code, {finding["status"] for finding in findings}) == (0, {"ok"}), findings
        checks = {finding["check"] for finding in findings}
        assert checks >= {
            "logs",
            "state",
            "pods",
            "kubernetes",
            "loki",
            "exporter",
            "access",
            "running",
        }

        own_token.write_text("wrong")
        done = run_command("doctor", "agent", "--config", file)
        assert done.returncode == 1
        assert re.search(r"answered 401: .*\n {20}-> The exporter must know", done.stdout)
        assert done.stdout.endswith("\n1 failure, 0 warnings\n")

    code, findings = run_doctor("exporter", "--config", exporter.config_file)
    assert code == 1
    assert {("ledger", "ok"), ("running", "failed")} <= set(list_statuses(findings))
    assert not loki.entries


def test_a_wrong_setting_is_a_finding():
    code, (finding,) = run_doctor(env={"PODLIGHT_LOKI__URL": "loki:3100"})
    assert (code, finding["status"]) == (1, "failed")
    assert "loki: url must look like" in finding["detail"]


def test_a_redact_pattern_that_the_agent_cannot_run_is_a_finding(tmp_path):
    env = {"PODLIGHT_AGENT__REDACT": "(?=x)", "PODLIGHT_KUBERNETES": "false"}
    env |= {"PODLIGHT_AGENT__LOGS_DIR": str(tmp_path), "PODLIGHT_AGENT__SAMPLING__ENABLED": "no"}
    _, findings = run_doctor(
        "agent", env=env | {"PODLIGHT_AGENT__LISTEN": f"127.0.0.1:{free_port()}"}
    )
    assert ("redact", "failed") in list_statuses(findings)
