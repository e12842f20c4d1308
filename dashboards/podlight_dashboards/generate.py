"""Writes the generated files of the package and of the chart. `make dashboards` runs it."""

import json
from pathlib import Path

from podlight_dashboards.alerts.catalog import list_templates
from podlight_dashboards.rules import Tuning, format_rules, list_rules

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "dashboards" / "podlight_dashboards" / "generated"
CHART = ROOT / "daemonset" / "generated"


def build_files() -> dict[Path, str]:
    return {
        PACKAGE / "rules.yaml": format_rules(list_rules(Tuning())),
        CHART / "alerts.yaml": json.dumps({"alerts": list_templates()}, indent=2) + "\n",
    }


def main() -> None:
    for path, text in build_files().items():
        path.write_text(text)


if __name__ == "__main__":
    main()
