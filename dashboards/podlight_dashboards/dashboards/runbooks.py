"""The Runbooks dashboard holds the runbooks, so that alerts need nothing else to link to."""

from grafana_foundation_sdk.builders import text

from podlight_dashboards.dashboards.layout import DashboardSpec
from podlight_dashboards.rules import ALERTS


def make_dashboard(markdown: str) -> DashboardSpec:
    """A panel for each alert, in their order, from the section that has its name."""
    sections = dict(section.split("\n", 1) for section in markdown.split("\n## ")[1:])
    panels = [
        text.Panel()
        .title(alert.name)
        .description(f"For the {alert.audience}. By default its severity is {alert.severity}.")
        .unit("string")
        .height(9)
        .content(sections[alert.name].strip())
        for alert in ALERTS
    ]
    return DashboardSpec(
        "Runbooks",
        "What does an alert mean, and what is to be done?",
        [panels[at : at + 2] for at in range(0, len(panels), 2)],
        refresh="",
        hidden=("cluster", "install", "dag_id", "task_id"),
    )
