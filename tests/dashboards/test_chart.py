"""The chart's PrometheusRule and dashboard ConfigMaps."""

import re

import msgspec
import pytest
import yaml

from podlight_dashboards.export import list_dashboards
from podlight_dashboards.rules import AlertValues, list_rules
from tests.chart.rendering import LOKI, Refused, Rendered
from tests.dashboards.deployment import CLUSTER, RELABELINGS
from tests.dashboards.shipped import ROOT

pytestmark = pytest.mark.cluster
TUNED = {
    "grafanaUrl": "https://grafana/",
    "disabled": ["PodlightTaskThrottled"],
    "severities": {"PodlightTaskOOMKilled": "critical"},
    "thresholds": {"lost_lines": 2_000_000, "slow_min_seconds": 0, "memory_ratio": 0.85},
    "installs": {
        "pay.eu": {"memory_ratio": 0.7, "slow_factor": 10},
        "ads": {"lost_lines": 0, "slow_factor": 2},
    },
}


def render(**values):
    return Rendered({"loki": LOKI, "cluster": CLUSTER, **values})


def list_chart_rules(chart):
    (group,) = chart.one("PrometheusRule")["spec"]["groups"]
    return group["rules"]


@pytest.mark.parametrize("alerts", [{}, TUNED, {"runbookUrl": "https://wiki/runbooks"}])
def test_its_rules_are_the_exported_ones_for_its_own_cluster(alerts):
    chart = render(alerts={"enabled": True, **alerts})

    assert list_chart_rules(chart) == list_rules(
        msgspec.convert(alerts, AlertValues), 'cluster="prod"'
    )


def test_the_manuals_values_work_as_they_stand():
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    installing, tuning = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL))

    chart = render(**installing | {"alerts": installing["alerts"] | tuning["alerts"]})

    assert chart.one("PrometheusRule")["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    assert any('install="payments"' in rule["expr"] for rule in list_chart_rules(chart))


def test_one_label_serves_the_monitors_and_the_rules():
    chart = render(
        alerts={"enabled": True, "labels": {"role": "rules"}},
        podMonitor={"labels": {"release": "stack"}},
    )

    labels = chart.one("PrometheusRule")["metadata"]["labels"]
    assert (labels["release"], labels["role"]) == ("stack", "rules")


def test_links_go_to_the_grafana_that_airflow_links_to():
    chart = render(alerts={"enabled": True}, loki=LOKI | {"grafana_url": "https://grafana"})

    assert list_chart_rules(chart)[0]["annotations"]["runbook_url"].startswith("https://grafana/d/")


@pytest.mark.parametrize(
    ("alerts", "text"),
    [
        ({"thresholds": {"memory": 1}}, "/alerts/thresholds'.*'memory' not allowed"),
        ({"thresholds": {"memory_ratio": "high"}}, "memory_ratio"),
        ({"installs": {"pay": {"spool_ratio": 1}}}, "/alerts/installs/pay'.*'spool_ratio' not"),
        ({"disabled": ["TaskSlow"]}, "/alerts/disabled/0'.*PodlightTaskSlow"),
    ],
)
def test_a_wrong_value_is_named(alerts, text):
    with pytest.raises(Refused, match=text):
        render(alerts={"enabled": True, **alerts})


def test_each_dashboard_is_a_config_map_that_the_sidecar_finds():
    chart = render(dashboards={"enabled": True, "namespace": "monitoring"})

    found = [
        one
        for one in chart.all("ConfigMap")
        if one["metadata"]["labels"].get("grafana_dashboard") == "1"
    ]
    assert [one["data"] for one in found] == [
        {one.name: one.read_text()} for one in list_dashboards()
    ]
    assert {one["metadata"]["namespace"] for one in found} == {"monitoring"}


def test_the_dashboards_are_tested_as_the_chart_has_them_scraped():
    chart = render(podMonitor={"enabled": True})

    for part, relabelings in RELABELINGS.items():
        (endpoint,) = chart.one("PodMonitor", part)["spec"]["podMetricsEndpoints"]
        assert endpoint["honorLabels"]
        assert relabelings == [
            {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in rule.items()}
            for rule in endpoint["relabelings"]
        ]
