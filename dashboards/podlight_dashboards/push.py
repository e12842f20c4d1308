"""Puts the dashboards and the alert rules into Grafana. A second push changes nothing."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from podlight.model.errors import PodlightError
from podlight_dashboards.files import list_dashboards
from podlight_dashboards.grafana import Grafana
from podlight_dashboards.managed import GROUP, convert_rule
from podlight_dashboards.rules import INTERVAL_SECONDS, Tuning, list_rules

_FOLDER = "Podlight"


class _Folder(msgspec.Struct):
    uid: str
    title: str


class _Meta(msgspec.Struct, rename="camel"):
    folder_uid: str = ""


class _Stored(msgspec.Struct):
    dashboard: dict[str, Any]
    meta: _Meta


class _Rule(msgspec.Struct):
    uid: str
    folder: str = msgspec.field(name="folderUID")


class _Source(msgspec.Struct):
    uid: str
    name: str
    type: str


def push_dashboards(grafana: Grafana, folder: str) -> Iterator[str]:
    """Say what became of each. Without a *folder*, one that is there already stays where it is."""
    boards = [json.loads(path.read_bytes()) for path in list_dashboards()]
    get = grafana.api.dashboard.get_dashboard
    stored = {board["uid"]: grafana.find(_Stored, get, board["uid"]) for board in boards}
    homes = [one.meta.folder_uid for one in stored.values() if one and not folder]
    home = homes[0] if homes else _open_folder(grafana, folder or _FOLDER)
    for board in boards:
        old = stored[board["uid"]]
        place = old.meta.folder_uid if old and not folder else home
        if old and old.meta.folder_uid == place and board.items() <= old.dashboard.items():
            outcome = "unchanged"
        else:
            # Grafana moves a dashboard to the root unless every save names its folder.
            save = {"dashboard": board | {"id": None}, "folderUid": place, "overwrite": True}
            grafana.call(dict, grafana.api.dashboard.update_dashboard, save)
            outcome = "updated" if old else "created"
        yield f"{outcome:9} {grafana.url}/d/{board['uid']}"


def _open_folder(grafana: Grafana, name: str) -> str:
    """The uid of the folder that has this uid, or this title at the top level. Made if new."""
    folders = grafana.api.folder
    for folder in grafana.call(list[_Folder], folders.get_all_folders):
        if name == folder.title:
            return folder.uid
    if re.fullmatch(r"[\w-]{1,40}", name) and grafana.find(_Folder, folders.get_folder, name):
        return name
    return grafana.call(_Folder, folders.create_folder, name).uid


def find_prometheus(grafana: Grafana, wanted: str) -> str:
    """The uid of the data source with this name or uid, or of the only one."""
    sources = grafana.call(list[_Source], grafana.api.datasource.list_datasources)
    sources = [one for one in sources if "prometheus" in one.type]
    found = [one for one in sources if wanted in ("", one.name, one.uid)]
    if not sources:
        raise PodlightError("Grafana has no Prometheus data source for the alerts to query")
    if len(found) != 1:
        names = ", ".join(repr(one.name) for one in sources)
        raise PodlightError(f"--datasource must name one of Grafana's Prometheuses: {names}")
    return found[0].uid


def push_rules(grafana: Grafana, folder: str, datasource: str, tuning: Tuning) -> str:
    """Replace the group of rules, and say so. Without a *folder*, it stays where it is."""
    alerting = grafana.api.alertingprovisioning
    stored = grafana.call(list[_Rule], lambda: alerting.get_alertrules_all() or [])
    homes = {one.uid: one.folder for one in stored}
    ours = (rule["alert"].lower() for rule in list_rules(Tuning()))
    home = next((homes[uid] for uid in ours if uid in homes and not folder), "")
    home = home or _open_folder(grafana, folder or _FOLDER)
    tuning = msgspec.structs.replace(tuning, grafana_url=tuning.grafana_url or grafana.url)
    rules = [convert_rule(rule, home, datasource) for rule in list_rules(tuning)]
    for rule in rules:
        if rule["uid"] not in homes:
            grafana.call(dict, alerting.create_alertrule, rule)
    group = {"title": GROUP, "folderUid": home, "interval": INTERVAL_SECONDS, "rules": rules}
    grafana.call(dict, alerting.update_rule_group, home, GROUP, group)
    return f"{len(rules)} alert rules are in the group {GROUP}"
