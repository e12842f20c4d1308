"""`podlight dashboards export`, and the values that tune the rules."""

import pytest
import yaml

from podlight.model.errors import PodlightError
from podlight_dashboards.export import GENERATED, ROUTING, RULES, export_files
from podlight_dashboards.rules import AlertValues, read_values
from tests.support.exporter import run_command


def tune(folder, alerts):
    (folder / "values.yaml").write_text(f"loki: {{url: x}}\nalerts: {alerts}")
    return read_values(folder / "values.yaml")


def test_it_writes_the_shipped_files_and_names_them(tmp_path):
    done = run_command("dashboards", "export", folder := tmp_path / "new" / "folder")

    shipped = {path.name: path.read_bytes() for path in (*GENERATED.iterdir(), ROUTING)}
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == shipped
    assert sorted(done.stdout.splitlines()) == sorted(map(str, folder.iterdir()))


def test_values_reach_the_rule_file(tmp_path):
    alerts = "{severities: {PodlightTaskOOMKilled: critical}, runbookUrl: 'https://wiki/r'}"
    export_files(tmp_path, tune(tmp_path, alerts))

    rule = yaml.safe_load((tmp_path / RULES).read_text())["groups"][0]["rules"][0]
    assert rule["labels"]["severity"] == "critical"
    assert rule["annotations"]["runbook_url"] == "https://wiki/r#podlighttaskoomkilled"


@pytest.mark.parametrize(
    ("alerts", "text"),
    [
        ("{threshold: {}}", "unknown field `threshold`"),
        ("{thresholds: {memory: 1}}", "alerts.thresholds cannot hold 'memory', only: "),
        ("{thresholds: {memory_ratio: high}}", "Expected `float`"),
        ("{thresholds: {memory_ratio: -1}}", "memory_ratio must be a number, 0 or more"),
        ("{installs: {pay: {spool_ratio: 1}}}", "alerts.installs.pay cannot hold 'spool_ratio'"),
        ("{disabled: [TaskSlow]}", "alerts.disabled cannot hold 'TaskSlow'"),
        ("{severities: {PodlightTaskSlow: page}}", "Invalid enum value 'page'"),
    ],
)
def test_a_wrong_value_is_named(tmp_path, alerts, text):
    with pytest.raises(PodlightError, match=text):
        tune(tmp_path, alerts)


def test_a_file_in_the_folders_place_is_left_whole(tmp_path):
    (tmp_path / "taken").write_text("mine")

    with pytest.raises(PodlightError, match=r"cannot write to .*taken: File exists"):
        export_files(tmp_path / "taken", AlertValues())
    assert (tmp_path / "taken").read_text() == "mine"


def test_push_names_the_extra_that_it_needs():
    done = run_command("dashboards", "push", "--url", "unused")

    assert done.stderr.endswith("install Podlight with its `grafana` extra\n")
