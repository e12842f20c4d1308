"""Writes all that is generated from the dashboards and the alerts. `make dashboards` runs it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from string import Template

import yaml

from podlight_dashboards.alerts import Alert
from podlight_dashboards.dashboards import (
    capacity,
    cost,
    database,
    glue,
    logs,
    overview,
    pipeline,
    runbooks,
    scheduler,
    task,
)
from podlight_dashboards.dashboards.layout import build_dashboard
from podlight_dashboards.export import GENERATED, RULES
from podlight_dashboards.rules import (
    ALERTS,
    INTERVAL_SECONDS,
    THRESHOLDS,
    AlertValues,
    build_rule,
    format_rules,
    list_rules,
)

ROOT = GENERATED.parents[2]
CHART = ROOT / "daemonset"
_MODULES = (overview, task, logs, capacity, scheduler, database, pipeline, cost, glue)


class HelmInputs:
    """Supplies `RuleInputs` as Helm expressions, in << >> to tell them from Prometheus' own."""

    def grafana(self) -> str:
        return "<< $.grafana >>"

    def runbook(self, path: str) -> str:
        return f'<< $.runbookUrl | default (print $.grafana "{path}") >>'

    def severity(self, alert: Alert) -> str:
        return f'<< dig "severities" "{alert.name}" "{alert.severity}" $ >>'

    def threshold(self, name: str, install: str = "") -> str:
        value = f'dig "thresholds" "{name}" {THRESHOLDS[name]} $'
        value = f'dig "{name}" ({value}) $own' if install else value
        return f'<< {value} | float64 | printf "%.15g" >>'

    def for_installs(self, alert: Alert, write: Callable[[str], str]) -> str:
        if not alert.thresholds:
            return ""
        names = " ".join(map(json.dumps, alert.thresholds))
        loop = f"<< range $install, $own := $.installs >><< if pick $own {names} >>"
        return f"{loop}{write('<< quote $install >>')}<< end >><< end >>"


def _write_helm_template() -> str:
    """Each text is a block scalar, in which nothing that Helm fills in needs escaping."""
    lines = [
        "<</* `make dashboards` writes this. It takes `alerts`, with cluster and grafana. */>>",
        '<<- define "podlight.ruleGroup" ->>',
        f"name: podlight\ninterval: {INTERVAL_SECONDS}s\nrules:",
    ]
    for alert in ALERTS:
        rule = build_rule(alert, HelmInputs(), "cluster=<< quote $.cluster >>")
        text = yaml.safe_dump([rule], default_style="|", sort_keys=False)
        text = re.sub(r'(?m)^([ -]+)"(\w+)":', r"\1\2:", text).rstrip()
        lines += [f'<<- if not (has "{alert.name}" $.disabled) >>', text, "<<- end >>"]
    text = "\n".join([*lines, "<<- end ->>\n"]).replace("{{", '<<"{{">>')
    return text.replace("<<", "{{").replace(">>", "}}")


def _write_alert_row(alert: Alert) -> str:
    defaults = {name: f"`{name}` ({value})" for name, value in alert.thresholds.items()}
    link = f"[{alert.name.removeprefix('Podlight')}](runbooks.md#{alert.name.lower()})"
    condition = Template(alert.fires_when).substitute(defaults)
    return (
        f"| {link} | {condition} | {alert.pending_period} | {alert.severity} | {alert.audience} |\n"
    )


def _replace_lines(path: Path, pattern: str, lines: list[str]) -> dict[Path, str]:
    """The file, with *lines* in place of the run of lines that *pattern* matches."""
    before, after = re.split(pattern, path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {path: before + "".join(lines) + after}


def build_files() -> dict[Path, str]:
    """What each generated file should hold. Helm reads only the chart, so that gets copies."""
    thresholds = [f"    {name}: {value}\n" for name, value in THRESHOLDS.items()]
    files = {
        GENERATED / RULES: format_rules(list_rules(AlertValues())),
        CHART / "templates" / "_rules.tpl": _write_helm_template(),
        **_replace_lines(CHART / "values.yaml", r"(?<=^  thresholds:\n)(?:    .*\n)+", thresholds),
        **_replace_lines(
            ROOT / "docs" / "monitoring.md", r"(?:^\| \[.*\n)+", [*map(_write_alert_row, ALERTS)]
        ),
    }
    manual = runbooks.make_dashboard((ROOT / "docs" / "runbooks.md").read_text(encoding="utf-8"))
    specs = [*(module.DASHBOARD for module in _MODULES), manual]
    for spec in specs:
        text = json.dumps(build_dashboard(spec, specs), indent=1, sort_keys=True) + "\n"
        for folder in (GENERATED, CHART / "generated"):
            files[folder / f"{spec.uid}.json"] = text
    return files


def main() -> None:
    files = build_files()
    for path in (*GENERATED.iterdir(), *(CHART / "generated").iterdir()):
        path.unlink()
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
