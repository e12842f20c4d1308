"""The shipped dashboards, and their queries as Grafana would send them."""

import json
import re
from typing import NamedTuple
from urllib.parse import quote

import urllib3

from podlight_dashboards.export import GENERATED, list_dashboards

ROOT = GENERATED.parents[2]
DASHBOARDS = {
    path.stem.removeprefix("podlight-"): json.loads(path.read_text()) for path in list_dashboards()
}
_REFERENCE = re.compile(r"\$(?:(\w+)|\{([\w.]+)(?::([\w:]+))?\})")


class Query(NamedTuple):
    board: str
    panel: dict
    target: dict

    def __str__(self):
        return f"{self.board} / {self.panel['title']} / {self.target['refId']}"


def list_panels(board):
    return [panel for panel in DASHBOARDS[board]["panels"] if panel["type"] != "row"]


def list_variables(board):
    return {variable["name"]: variable for variable in DASHBOARDS[board]["templating"]["list"]}


def list_queries(kind):
    return [
        Query(board, panel, target)
        for board in DASHBOARDS
        for panel in list_panels(board)
        for target in panel.get("targets", ())
        if target["datasource"]["type"] == kind
    ]


def list_references(text):
    return {match[1] or match[2] for match in _REFERENCE.finditer(text)}


def fill(board, text, values):
    """Fill in the variables. One that can be All is All, unless *values* has it."""
    variables = list_variables(board)

    def replace(match):
        name, style = match[1] or match[2], match[3]
        variable = variables.get(name, {})
        if name not in values and variable["includeAll"]:
            return variable["allValue"]
        value = str(values[name] if name in values else variable["current"]["value"])
        if style == "queryparam":
            return f"var-{name}={quote(value, safe='')}"
        if style == "percentencode":
            return quote(f"{{{value}}}" if variable.get("multi") else value, safe="")
        if style == "doublequote":
            return '"{}"'.format(value.replace('"', '\\"'))
        return re.sub(r"([.+])", r"\\\\\1", value) if variable.get("multi") and not style else value

    return _REFERENCE.sub(replace, text)


class Viewer(NamedTuple):
    """Asks a Prometheus for the *seconds* before *end*. *first* has the single-valued variables."""

    url: str
    end: float
    seconds: int
    first: dict

    def _ask(self, path, fields):
        reply = urllib3.request(
            "GET", f"{self.url}/api/v1/{path}", fields=fields, timeout=120
        ).json()
        assert reply["status"] == "success", (fields, reply)
        return reply["data"]

    def _choose(self, board, chosen):
        variables = list_variables(board)
        single = {
            name: one
            for name, one in self.first.items()
            if not variables.get(name, {}).get("multi")
        }
        return single | {f"first_{name}": one for name, one in self.first.items()} | chosen

    def evaluate(self, text):
        return self._ask("query", {"query": text, "time": self.end})["result"]

    def run(self, query, step, **chosen):
        """Each series' labels, and its values."""
        times = {
            "__range": f"{self.seconds}s",
            "__interval": f"{step}s",
            "__interval_ms": step * 1000,
            "__rate_interval": f"{4 * step}s",
        }
        text = fill(query.board, query.target["expr"], self._choose(query.board, chosen) | times)
        if query.target["instant"]:
            found = self.evaluate(text)
            return [(one["metric"], [float(one["value"][1])]) for one in found]
        period = {"start": self.end - self.seconds, "end": self.end, "step": step}
        found = self._ask("query_range", {"query": text, **period})["result"]
        return [(one["metric"], [float(value) for _, value in one["values"]]) for one in found]

    def list_options(self, board, name, **chosen):
        text = fill(board, list_variables(board)[name]["query"], self._choose(board, chosen))
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", text).groups()
        period = {"start": self.end - self.seconds, "end": self.end}
        return self._ask(f"label/{label}/values", {"match[]": series, **period})
