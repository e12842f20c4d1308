"""Prometheus' alerting rules as rules that Grafana manages."""

from typing import Any

from podlight_dashboards.rules import Rule

GROUP = "podlight"
_WATCHDOG = "PodlightExporterMissing"
# Prometheus fires for every series that a rule returns, whatever its value.
_ANY_VALUE = "is_number($A) || is_nan($A) || is_inf($A)"


def convert_rule(rule: Rule, folder: str, datasource: str) -> dict[str, Any]:
    """*folder* and *datasource* are uids."""
    query = {"refId": "A", "expr": rule["expr"], "instant": True, "range": False}
    test = {"refId": "B", "type": "math", "expression": _ANY_VALUE}
    return {
        "uid": rule["alert"].lower(),
        "title": rule["alert"],
        "folderUID": folder,
        "ruleGroup": GROUP,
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
