"""Fills the alerts in, as the chart's `alerts.yaml` does, for those who install them otherwise."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from string import Template as Text
from typing import Any

import msgspec
import yaml

from podlight.config.yaml_text import read_yaml
from podlight.model.errors import PodlightError
from podlight_dashboards.alerts import Severity
from podlight_dashboards.alerts.catalog import Template, list_templates

Rule = dict[str, Any]
INTERVAL_SECONDS = 60
_ANY_CLUSTER = 'cluster!=""'


class Tuning(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """The chart's `alerts` values."""

    enabled: bool = False
    labels: dict[str, str] = {}
    grafana_url: str = ""
    runbook_url: str = ""
    disabled: list[str] = []
    severities: dict[str, Severity] = {}
    thresholds: dict[str, float] = {}
    installs: dict[str, dict[str, float]] = {}


class _Values(msgspec.Struct):
    alerts: Tuning | None = None


def read_tuning(file: Path | None) -> Tuning:
    """The `alerts` of a file of chart values, or the defaults."""
    if not file:
        return Tuning()
    try:
        tuning = msgspec.convert(read_yaml(file) or {}, _Values, strict=False).alerts or Tuning()
    except msgspec.ValidationError as error:
        raise PodlightError(f"wrong values in {file}: {error}") from None
    templates = list_templates()
    names = [one["alert"] for one in templates]
    _check_names("alerts.disabled", tuning.disabled, names)
    _check_names("alerts.severities", tuning.severities, names)
    _check_thresholds("alerts.thresholds", tuning.thresholds, templates)
    for install, own in tuning.installs.items():
        _check_thresholds(f"alerts.installs.{install}", own, [t for t in templates if t["team"]])
    return tuning


def _check_thresholds(key: str, given: dict[str, float], templates: list[Template]) -> None:
    _check_names(key, given, [name for one in templates for name in one["thresholds"]])
    for name, value in given.items():
        if not 0 <= value < math.inf:
            raise PodlightError(f"{key}.{name} must be a number, 0 or more")


def _check_names(key: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise PodlightError(f"{key} cannot hold {name!r}, only: {', '.join(sorted(known))}")


def list_rules(tuning: Tuning, scope: str = _ANY_CLUSTER) -> list[Rule]:
    """Prometheus' alerting rules for the series that the matcher *scope* selects."""
    templates = (one for one in list_templates() if one["alert"] not in tuning.disabled)
    return [_fill(template, tuning, scope) for template in templates]


def _fill(template: Template, tuning: Tuning, scope: str) -> Rule:
    name, grafana = template["alert"], tuning.grafana_url.rstrip("/")
    severity = tuning.severities.get(name, template["labels"]["severity"])
    runbook = tuning.runbook_url or grafana + template["runbook"]
    return {
        "alert": name,
        "expr": _express(template, tuning, scope),
        "for": template["lasts"],
        "labels": {**template["labels"], "severity": severity},
        "annotations": {
            "summary": template["summary"],
            "dashboard_url": grafana + template["dashboard"],
            "runbook_url": f"{runbook}#{name.lower()}",
        },
    }


def _express(template: Template, tuning: Tuning, scope: str) -> str:
    """The condition once for each install that has thresholds of its own, and once for the rest."""
    common = template["thresholds"] | tuning.thresholds
    cases, others = [], scope
    for install, own in sorted(tuning.installs.items()):
        if own.keys() & template["thresholds"].keys():
            cases.append((f"{scope}, install={json.dumps(install)}", common | own))
            others += f", install!={json.dumps(install)}"
    condition = " or ".join(
        "({})".format(
            Text(template["condition"]).substitute(
                {name: f"{value:.15g}" for name, value in thresholds.items()}, scope=matchers
            )
        )
        for matchers, thresholds in (*cases, (others, common))
    )
    return f"({condition}){template['team']}"


def format_rules(rules: list[Rule]) -> str:
    """A rule file for Prometheus."""
    group = {"name": "podlight", "interval": f"{INTERVAL_SECONDS}s", "rules": rules}
    return yaml.safe_dump({"groups": [group]}, sort_keys=False, width=100)
