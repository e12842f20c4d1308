"""Every alert, in the form that both the chart and `rules` fill in."""

from typing import TypedDict

from podlight_dashboards.alerts import Alert, databases, join_team, pipeline, scheduler, tasks

ALERTS = (*tasks.ALERTS, *scheduler.ALERTS, *databases.ALERTS, *pipeline.ALERTS)
_VARIABLES = ("cluster", "install", "dag_id", "task_id", "database")


class Template(TypedDict):
    alert: str
    condition: str
    team: str
    """What follows the condition. Empty for an alert that belongs to no install."""
    thresholds: dict[str, float]
    lasts: str
    labels: dict[str, str]
    summary: str
    dashboard: str
    runbook: str
    """Like `dashboard`, a path in Grafana."""


def list_templates() -> list[Template]:
    return [_prepare(alert, number) for number, alert in enumerate(ALERTS, 1)]


def _prepare(alert: Alert, number: int) -> Template:
    names = [name for name in _VARIABLES if name in alert.subject]
    selection = "&".join(f"var-{name}={{{{ $labels.{name} | urlquery }}}}" for name in names)
    return Template(
        alert=alert.name,
        condition=alert.condition,
        team=join_team(alert),
        thresholds=alert.thresholds,
        lasts=alert.lasts,
        labels={
            "severity": alert.severity,
            "service": "podlight",
            "topic": alert.topic,
            "audience": alert.audience,
        },
        summary=alert.summary,
        dashboard=f"/d/{alert.dashboard}?{selection}",
        runbook=f"/d/podlight-runbooks?viewPanel={number}",
    )
