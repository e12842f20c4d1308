"""Puts the dashboards and the alert rules into Grafana. A second push changes nothing."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from podlight.model.errors import PodlightError
from podlight_dashboards.export import list_dashboards
from podlight_dashboards.grafana import GrafanaClient
from podlight_dashboards.rules import ALERTS, INTERVAL_SECONDS, AlertValues, Rule, list_rules

_FOLDER = "Podlight"
_GROUP = "podlight"
_WATCHDOG = "PodlightExporterMissing"
# Prometheus fires for every series that a rule returns, whatever its value.
_ANY_VALUE = "is_number($A) || is_nan($A) || is_inf($A)"


class _GrafanaFolder(msgspec.Struct):
    """Describes a folder, as Grafana lists it."""

    uid: str
    title: str


class _DashboardMeta(msgspec.Struct, rename="camel"):
    """Says where Grafana keeps a dashboard."""

    folder_uid: str = ""


class _StoredDashboard(msgspec.Struct):
    """Holds a dashboard, as Grafana returns it."""

    dashboard: dict[str, Any]
    meta: _DashboardMeta


class _StoredRule(msgspec.Struct):
    """Describes an alert rule, as Grafana lists it."""

    uid: str
    folder: str = msgspec.field(name="folderUID")


class _DataSource(msgspec.Struct):
    """Describes a data source, as Grafana lists it."""

    uid: str
    name: str
    type: str


def push_dashboards(grafana: GrafanaClient, folder: str) -> Iterator[str]:
    """Say what became of each. Without a *folder*, one that is there already stays where it is."""
    dashboards = [json.loads(path.read_bytes()) for path in list_dashboards()]
    get = grafana.api.dashboard.get_dashboard
    stored = {
        dashboard["uid"]: grafana.find(_StoredDashboard, get, dashboard["uid"])
        for dashboard in dashboards
    }
    homes = [one.meta.folder_uid for one in stored.values() if one and not folder]
    home = homes[0] if homes else _open_folder(grafana, folder or _FOLDER)
    for dashboard in dashboards:
        old = stored[dashboard["uid"]]
        place = old.meta.folder_uid if old and not folder else home
        if old and old.meta.folder_uid == place and dashboard.items() <= old.dashboard.items():
            outcome = "unchanged"
        else:
            # Grafana moves a dashboard to the root unless every save names its folder.
            save = {"dashboard": dashboard | {"id": None}, "folderUid": place, "overwrite": True}
            grafana.call(dict, grafana.api.dashboard.update_dashboard, save)
            outcome = "updated" if old else "created"
        yield f"{outcome:9} {grafana.url}/d/{dashboard['uid']}"


def _open_folder(grafana: GrafanaClient, name: str) -> str:
    """The uid of the folder that has this uid, or this title at the top level. Made if new."""
    folders = grafana.api.folder
    for folder in grafana.call(list[_GrafanaFolder], folders.get_all_folders):
        if name == folder.title:
            return folder.uid
    if re.fullmatch(r"[\w-]{1,40}", name) and grafana.find(
        _GrafanaFolder, folders.get_folder, name
    ):
        return name
    return grafana.call(_GrafanaFolder, folders.create_folder, name).uid


def find_prometheus(grafana: GrafanaClient, wanted: str) -> str:
    """The uid of the data source with this name or uid, or of the only one."""
    sources = grafana.call(list[_DataSource], grafana.api.datasource.list_datasources)
    sources = [one for one in sources if "prometheus" in one.type]
    found = [one for one in sources if wanted in ("", one.name, one.uid)]
    if not sources:
        raise PodlightError("Grafana has no Prometheus data source for the alerts to query")
    if len(found) != 1:
        names = ", ".join(repr(one.name) for one in sources)
        raise PodlightError(f"--datasource must name one of Grafana's Prometheuses: {names}")
    return found[0].uid


def push_rules(grafana: GrafanaClient, folder: str, datasource: str, values: AlertValues) -> str:
    """Replace the group of rules, and say so. Without a *folder*, it stays where it is."""
    alerting = grafana.api.alertingprovisioning
    stored = grafana.call(list[_StoredRule], lambda: alerting.get_alertrules_all() or [])
    homes = {one.uid: one.folder for one in stored}
    ours = (alert.name.lower() for alert in ALERTS)
    home = next((homes[uid] for uid in ours if uid in homes and not folder), "")
    home = home or _open_folder(grafana, folder or _FOLDER)
    values = msgspec.structs.replace(values, grafana_url=values.grafana_url or grafana.url)
    rules = [_convert_rule(rule, home, datasource) for rule in list_rules(values)]
    for rule in rules:
        if rule["uid"] not in homes:
            grafana.call(dict, alerting.create_alertrule, rule)
    group = {"title": _GROUP, "folderUid": home, "interval": INTERVAL_SECONDS, "rules": rules}
    grafana.call(dict, alerting.update_rule_group, home, _GROUP, group)
    return f"{len(rules)} alert rules are in the group {_GROUP}"


def _convert_rule(rule: Rule, folder: str, datasource: str) -> dict[str, Any]:
    """A Prometheus rule as one that Grafana manages. *folder* and *datasource* are uids."""
    query = {"refId": "A", "expr": rule["expr"], "instant": True, "range": False}
    test = {"refId": "B", "type": "math", "expression": _ANY_VALUE}
    return {
        "uid": rule["alert"].lower(),
        "title": rule["alert"],
        "folderUID": folder,
        "ruleGroup": _GROUP,
        "condition": "B",
        "data": [
            {
                "refId": model["refId"],
                "datasourceUid": source,
                "relativeTimeRange": {"from": 600, "to": 0},
                "model": model,
            }
            for source, model in ((datasource, query), ("__expr__", test))
        ],
        "for": rule["for"],
        "noDataState": "OK",
        # When Prometheus is down every rule fails, and one of them is enough to say so.
        "execErrState": "Error" if rule["alert"] == _WATCHDOG else "KeepLast",
        "labels": rule["labels"],
        "annotations": {
            name: text.replace("{{ $value |", "{{ $values.A.Value |")
            for name, text in rule["annotations"].items()
        },
    }
