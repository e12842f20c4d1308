"""The alerts as a whole, and where the Alertmanager example sends them."""

import re
import subprocess

import pytest
import yaml

from podlight_dashboards.export import GENERATED, ROUTING, RULES
from podlight_dashboards.rules import ALERTS, AlertValues, list_rules
from tests.dashboards.alerts import test_databases, test_pipeline, test_scheduler, test_tasks
from tests.dashboards.alerts.cases import HEALTHY, run_promtool
from tests.servers.process import tool
from tests.servers.prometheus import promtool


def amtool(*arguments):
    return subprocess.check_output([tool("amtool"), *arguments], text=True)


def test_each_has_a_quiet_and_a_firing_case():
    modules = (test_databases, test_pipeline, test_scheduler, test_tasks)
    covered = {(case.alert, bool(case.summary)) for module in modules for case in module.CASES}

    assert covered == {(alert.name, fires) for alert in ALERTS for fires in (False, True)}


def test_inhibitions_name_alerts_that_have_the_labels_to_compare():
    for rule in yaml.safe_load(ROUTING.read_text())["inhibit_rules"]:
        for (matcher,) in (rule["source_matchers"], rule["target_matchers"]):
            pattern = matcher.split('"')[1]
            found = [alert for alert in ALERTS if re.fullmatch(pattern, alert.name)]
            assert len(found) == pattern.count("|") + 1
            assert all({*rule["equal"]} <= {*alert.identity} for alert in found)


@pytest.mark.servers
def test_a_healthy_cluster_with_no_task_yet_sets_off_none(tmp_path):
    test = {"expr": "count_over_time(ALERTS[1h])", "eval_time": "40m", "exp_samples": []}

    run_promtool(tmp_path, HEALTHY, list_rules(AlertValues()), promql_expr_test=[test])


@pytest.mark.servers
def test_the_shipped_files_pass_their_tools_checks():
    assert f"{len(ALERTS)} rules found" in promtool("check", "rules", GENERATED / RULES)
    assert "SUCCESS" in amtool("check-config", ROUTING)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("alert", "team", "receiver"),
    [
        ("PodlightShippingLags", "finance", "platform-pager"),
        ("PodlightPodsPending", "finance", "platform-chat"),
        ("PodlightTaskOOMKilled", "finance", "finance-chat"),
        ("PodlightTaskOOMKilled", "search", "platform-chat"),
    ],
)
def test_the_example_routes(alert, team, receiver):
    (labels,) = [one["labels"] for one in list_rules(AlertValues()) if one["alert"] == alert]
    pairs = [f"{name}={value}" for name, value in {**labels, "team": team}.items()]

    assert amtool("config", "routes", "test", f"--config.file={ROUTING}", *pairs).split() == [
        receiver
    ]
