"""Runs the rules on invented series with `promtool`."""

import json
import re
from typing import NamedTuple

import pytest

from podlight_dashboards.rules import AlertValues, format_rules, list_rules
from tests.servers.prometheus import promtool

PAY = {"install": "pay"}
DAG = {**PAY, "dag_id": "etl"}
TASK = {**DAG, "task_id": "load"}
MINUTES = 40


def series(name, values, labels=(), **more):
    """A sample a minute. A number holds for the whole case."""
    pairs = ", ".join(f'{k}="{v}"' for k, v in {"cluster": "prod", **dict(labels), **more}.items())
    return {
        f"podlight_{name}{{{pairs}}}": values if isinstance(values, str) else f"{values}x{MINUTES}"
    }


EXPORTER = series("exporter_info", 1) | series("install_info", 1, PAY, team="finance")
AGENTS = series("agent_spool_limit_bytes", 100, node="a") | series(
    "agent_spool_limit_bytes", 100, node="b"
)
HEALTHY = EXPORTER | AGENTS | series("exporter_nodes", 2)


class Case(NamedTuple):
    """What is added to a healthy cluster, and the one alert that then fires, if any."""

    alert: str
    name: str
    inputs: dict
    summary: str = ""
    labels: dict = {}
    tuning: AlertValues = AlertValues()


def fires(alert, name, inputs, summary, labels=(), **tuning):
    team = {"team": "finance"} if dict(labels).get("install") == "pay" else {}
    labels = {"cluster": "prod", **dict(labels), **team}
    return Case(f"Podlight{alert}", name, inputs, summary, labels, AlertValues(**tuning))


def quiet(alert, name, inputs, **tuning):
    return Case(f"Podlight{alert}", name, inputs, tuning=AlertValues(**tuning))


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.alert}: {case.name}")


def run_promtool(folder, inputs, rules, interval="1m", **tests):
    (folder / "rules.yaml").write_text(format_rules(rules))
    given = [{"series": name, "values": values} for name, values in inputs.items()]
    group = {"interval": interval, "input_series": given, **tests}
    file = {"rule_files": ["rules.yaml"], "evaluation_interval": interval, "tests": [group]}
    (folder / "test.yaml").write_text(json.dumps(file))
    promtool("test", "rules", folder / "test.yaml")


def check(case, folder):
    (rule,) = [one for one in list_rules(case.tuning) if one["alert"] == case.alert]
    expected = []
    if case.summary:
        link = re.sub(
            r"\{\{ \$labels.(\w+) \| urlquery \}\}",
            lambda match: case.labels.get(match[1], ""),
            rule["annotations"]["dashboard_url"],
        )
        notes = rule["annotations"] | {"summary": case.summary, "dashboard_url": link}
        labels = {name: value for name, value in case.labels.items() if value}
        expected = [{"exp_labels": rule["labels"] | labels, "exp_annotations": notes}]
    test = {"eval_time": f"{MINUTES}m", "alertname": case.alert, "exp_alerts": expected}
    run_promtool(folder, HEALTHY | case.inputs, [rule], alert_rule_test=[test])
