"""A strict stand-in for the parts of Grafana's HTTP API that `push` uses."""

import json
import re

from tests.support.loopback import LoopbackServer

_RULE_KEYS = {
    "title",
    "ruleGroup",
    "folderUID",
    "condition",
    "data",
    "for",
    "noDataState",
    "execErrState",
}
_UID = r"[\w-]{1,40}"


class Refusal(Exception):
    """A status and a message."""


class Grafana(LoopbackServer):
    """Serves under *prefix*. `dashboards` maps a uid to the dashboard and its folder's uid."""

    def __init__(self, prefix="", **options):
        super().__init__(**options)
        self.prefix = prefix
        self.authorization = "Bearer s3cret"
        self.folders, self.dashboards, self.rules = {}, {}, {}
        self.nested = set()
        self.sources = [
            {"uid": "p1", "name": "Prom", "type": "prometheus"},
            {"uid": "l1", "name": "Loki", "type": "loki"},
        ]
        self.page = None
        """A status and HTML to answer everything with, as a proxy would."""
        self.writes = []

    def handle(self, request):
        if self.page:
            return request.reply(*self.page, {"Content-Type": "text/html"})
        try:
            status, reply = 200, self._route(request)
        except Refusal as refusal:
            status, reply = refusal.args[0], {"message": refusal.args[1]}
        return request.reply(
            status, json.dumps(reply).encode(), {"Content-Type": "application/json"}
        )

    def _route(self, request):
        if request.headers.get("Authorization") != self.authorization:
            raise Refusal(401, "Invalid API key")
        routes = {
            "GET datasources": lambda: self.sources,
            "GET folders": lambda: [
                one for uid, one in self.folders.items() if uid not in self.nested
            ],
            f"GET folders/({_UID})": lambda uid: _get(self.folders, uid),
            "POST folders": self._create_folder,
            f"GET dashboards/uid/({_UID})": self._get_dashboard,
            "POST dashboards/db": self._save_dashboard,
            "GET v1/provisioning/alert-rules": lambda: list(self.rules.values()),
            "POST v1/provisioning/alert-rules": self._create_rule,
            f"PUT v1/provisioning/folder/({_UID})/rule-groups/(\\w+)": self._replace_group,
        }
        for pattern, serve in routes.items():
            method, path = pattern.split()
            match = re.fullmatch(f"{self.prefix}/api/{path}", request.route)
            if match and method == request.command:
                if method == "GET":
                    return serve(*match.groups())
                self.writes.append(path)
                return serve(*match.groups(), json.loads(request.body))
        raise Refusal(404, "Not found")

    def _create_folder(self, body):
        if any(folder["title"] == body["title"] for folder in self.folders.values()):
            raise Refusal(409, "a folder with the same name already exists")
        uid = body.get("uid", f"f{len(self.folders)}")
        return self.folders.setdefault(uid, {"uid": uid, "title": body["title"]})

    def _get_dashboard(self, uid):
        dashboard, folder = _get(self.dashboards, uid)
        return {"dashboard": dashboard, "meta": {"folderUid": folder}}

    def _save_dashboard(self, body):
        dashboard, folder = body["dashboard"], body.get("folderUid", "")
        uid = dashboard["uid"]
        if dashboard["id"] is not None or not re.fullmatch(_UID, uid):
            raise Refusal(400, "bad id or uid")
        if folder:
            _get(self.folders, folder)
        if uid in self.dashboards and not body.get("overwrite"):
            raise Refusal(412, "version-mismatch")
        version = self.dashboards[uid][0]["version"] + 1 if uid in self.dashboards else 1
        self.dashboards[uid] = dashboard | {"id": 7, "version": version}, folder
        return {"uid": uid, "status": "success"}

    def _check_rule(self, rule):
        if not (rule.keys() >= _RULE_KEYS and re.fullmatch(_UID, rule["uid"])):
            raise Refusal(400, "invalid alert rule")
        _get(self.folders, rule["folderUID"])
        _get({query["refId"]: query for query in rule["data"]}, rule["condition"])
        for query in rule["data"]:
            _get(
                dict.fromkeys(["__expr__", *(one["uid"] for one in self.sources)]),
                query["datasourceUid"],
            )

    def _create_rule(self, rule):
        self._check_rule(rule)
        if rule["uid"] in self.rules:
            raise Refusal(409, "a conflicting alert rule is found")
        return self.rules.setdefault(rule["uid"], rule)

    def _replace_group(self, folder, group, body):
        for rule in body["rules"]:
            self._check_rule(rule)
            _get(self.rules, rule["uid"])
        others = {
            uid: one
            for uid, one in self.rules.items()
            if (one["folderUID"], one["ruleGroup"]) != (folder, group)
        }
        self.rules = others | {rule["uid"]: rule for rule in body["rules"]}
        return body


def _get(objects, uid):
    if uid not in objects:
        raise Refusal(404, "Not found")
    return objects[uid]
