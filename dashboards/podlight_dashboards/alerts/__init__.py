"""Declares what an alert is, before `rules` fills in its thresholds and addresses."""

from typing import Literal

import msgspec

from podlight.model.metrics import Metric
from podlight.model.metrics.attempts import INSTALL_INFO

Severity = Literal["critical", "warning", "info"]
Topic = Literal["tasks", "scheduler", "database", "logs", "podlight"]

INSTALL = ("cluster", "install")
DAG = (*INSTALL, "dag_id")
TASK = (*DAG, "task_id")


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    """Defines one alert, with its default thresholds."""

    name: str
    fires_when: str
    """Its row in docs/monitoring.md, with `$NAME` for each threshold."""
    topic: Topic
    """Alerts of one topic tend to have one cause, so they share a notification."""
    audience: Literal["team", "platform"]
    severity: Severity = "warning"
    identity: tuple[str, ...]
    """The labels that tell one instance of the alert from another."""
    condition: str
    """PromQL, with `$scope` among each selector's matchers and `$NAME` for each threshold."""
    thresholds: dict[str, float] = {}
    pending_period: str = "0s"
    summary: str
    """A template, in which `$value` is the condition's value."""
    dashboard: str
    """The uid of the dashboard that shows the symptom."""
    install_source: Metric | None = None
    """For an alert on the agents: what names the installs while there is no exporter."""


def scoped(metric: Metric, *matchers: str) -> str:
    """A selector for the cluster and the installs that a set of thresholds applies to."""
    return f"{metric.name}{{{', '.join(('$scope', *matchers))}}}"


def by(aggregate: str, labels: tuple[str, ...], expression: str) -> str:
    return f"{aggregate} by ({', '.join(labels)}) ({expression})"


def label(name: str) -> str:
    return f"{{{{ $labels.{name} }}}}"


def show_value(function: str = "humanize") -> str:
    return f"{{{{ $value | {function} }}}}"


def join_team(alert: Alert) -> str:
    """What follows the condition to add `team`. It must never drop a series of the condition."""
    if "install" not in alert.identity:
        return ""
    info, teams = INSTALL_INFO.name, (*INSTALL, "team")
    sources = [by("group", teams, info), by("group", teams, f"last_over_time({info}[6h])")]
    if alert.install_source:
        sources.append(by("group", INSTALL, f"last_over_time({alert.install_source.name}[1h])"))
    known = " or on (cluster, install) ".join(sources)
    # While a team is renamed, an install has two.
    return f" * on (cluster, install) group_left (team) {by('topk', INSTALL, f'1, {known}')}"
