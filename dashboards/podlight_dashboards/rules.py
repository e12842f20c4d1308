"""Turns the alerts into Prometheus' rules, for a rule file, for Grafana and for the chart.

`build_rule` is the only place that knows a rule's shape. It is given either a user's values or, by
`generate`, Helm expressions that stand for them, and so it also writes the chart's template.
"""

import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from string import Template
from typing import Any, Protocol

import msgspec
import yaml

from podlight.config.yaml_text import read_yaml
from podlight.model.errors import PodlightError
from podlight_dashboards.alerts import (
    Alert,
    Severity,
    databases,
    join_team,
    pipeline,
    scheduler,
    tasks,
)

ALERTS = (*tasks.ALERTS, *scheduler.ALERTS, *databases.ALERTS, *pipeline.ALERTS)
THRESHOLDS = {name: value for alert in ALERTS for name, value in alert.thresholds.items()}
INSTALL_THRESHOLDS = [
    name for one in ALERTS if "install" in one.identity for name in one.thresholds
]
"""Those that an install may override. The others belong to the cluster."""
INTERVAL_SECONDS = 60
Rule = dict[str, Any]

_VARIABLES = ("cluster", "install", "dag_id", "task_id", "database")


class RuleInputs(Protocol):
    """Supplies each part of a rule that a user can set, as text."""

    def grafana(self) -> str:
        """Grafana's address, with no slash at its end."""

    def runbook(self, path: str) -> str:
        """The address of the user's runbooks, or else of *path* in Grafana."""

    def severity(self, alert: Alert) -> str:
        """The alert's severity."""

    def threshold(self, name: str, install: str = "") -> str:
        """The threshold of an install that `for_installs` has named, or else everyone's."""

    def for_installs(self, alert: Alert, write: Callable[[str], str]) -> str:
        """What *write* makes of each install, quoted, that overrides a threshold of *alert*."""


class AlertValues(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Holds the chart's `alerts` values, and supplies them as `RuleInputs`."""

    enabled: bool = False
    labels: dict[str, str] = {}
    grafana_url: str = ""
    runbook_url: str = ""
    disabled: list[str] = []
    severities: dict[str, Severity] = {}
    thresholds: dict[str, float] = {}
    installs: dict[str, dict[str, float]] = {}

    def grafana(self) -> str:
        return self.grafana_url.rstrip("/")

    def runbook(self, path: str) -> str:
        return self.runbook_url or self.grafana() + path

    def severity(self, alert: Alert) -> str:
        return self.severities.get(alert.name, alert.severity)

    def threshold(self, name: str, install: str = "") -> str:
        own = self.installs[json.loads(install)] if install else {}
        return f"{(THRESHOLDS | self.thresholds | own)[name]:.15g}"

    def for_installs(self, alert: Alert, write: Callable[[str], str]) -> str:
        names = (name for name, own in self.installs.items() if own.keys() & alert.thresholds)
        return "".join(write(json.dumps(name)) for name in sorted(names))


class _ValuesFile(msgspec.Struct):
    """Reads the part of a file of chart values that concerns alerts."""

    alerts: AlertValues | None = None


def read_values(file: Path | None) -> AlertValues:
    """The `alerts` of a file of chart values, or the defaults."""
    if not file:
        return AlertValues()
    try:
        values = msgspec.convert(read_yaml(file) or {}, _ValuesFile, strict=False).alerts
    except msgspec.ValidationError as error:
        raise PodlightError(f"wrong values in {file}: {error}") from None
    values = values or AlertValues()
    names = [alert.name for alert in ALERTS]
    _check_names("alerts.disabled", values.disabled, names)
    _check_names("alerts.severities", values.severities, names)
    _check_thresholds("alerts.thresholds", values.thresholds, list(THRESHOLDS))
    for install, own in values.installs.items():
        _check_thresholds(f"alerts.installs.{install}", own, INSTALL_THRESHOLDS)
    return values


def _check_thresholds(key: str, given: dict[str, float], known: list[str]) -> None:
    _check_names(key, given, known)
    for name, value in given.items():
        if not 0 <= value < math.inf:
            raise PodlightError(f"{key}.{name} must be a number, 0 or more")


def _check_names(key: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise PodlightError(f"{key} cannot hold {name!r}, only: {', '.join(sorted(known))}")


def list_rules(values: AlertValues, scope: str = 'cluster!=""') -> list[Rule]:
    """Prometheus' alerting rules for the series that the matcher *scope* selects."""
    return [build_rule(one, values, scope) for one in ALERTS if one.name not in values.disabled]


def build_rule(alert: Alert, inputs: RuleInputs, scope: str) -> Rule:
    """Its condition stands once for each install with its own thresholds, and once for the rest."""

    def fill(matchers: str, install: str = "") -> str:
        thresholds = {name: inputs.threshold(name, install) for name in alert.thresholds}
        return f"({Template(alert.condition).substitute(thresholds, scope=scope + matchers)})"

    own = inputs.for_installs(alert, lambda install: f"{fill(f', install={install}', install)} or ")
    rest = fill(inputs.for_installs(alert, lambda install: f", install!={install}"))
    selection = "&".join(
        f"var-{name}={{{{ $labels.{name} | urlquery }}}}"
        for name in _VARIABLES
        if name in alert.identity
    )
    runbook = inputs.runbook(f"/d/podlight-runbooks?viewPanel={ALERTS.index(alert) + 1}")
    return {
        "alert": alert.name,
        "expr": f"({own}{rest}){join_team(alert)}",
        "for": alert.pending_period,
        "labels": {
            "severity": inputs.severity(alert),
            "service": "podlight",
            "topic": alert.topic,
            "audience": alert.audience,
        },
        "annotations": {
            "summary": alert.summary,
            "dashboard_url": f"{inputs.grafana()}/d/{alert.dashboard}?{selection}",
            "runbook_url": f"{runbook}#{alert.name.lower()}",
        },
    }


def format_rules(rules: list[Rule]) -> str:
    """A rule file for Prometheus."""
    group = {"name": "podlight", "interval": f"{INTERVAL_SECONDS}s", "rules": rules}
    return yaml.safe_dump({"groups": [group]}, sort_keys=False, width=100)
