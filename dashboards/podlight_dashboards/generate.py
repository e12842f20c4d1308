"""Writes the generated files of the package and of the chart. `make dashboards` runs it."""

import json
from pathlib import Path

from podlight_dashboards.alerts.catalog import list_templates
from podlight_dashboards.boards import (
    capacity,
    cost,
    database,
    logs,
    overview,
    pipeline,
    runbooks,
    scheduler,
    task,
)
from podlight_dashboards.boards.board import build_board
from podlight_dashboards.files import GENERATED, RULES
from podlight_dashboards.rules import Tuning, format_rules, list_rules

ROOT = GENERATED.parents[2]
CHART = ROOT / "daemonset" / "generated"
"""Helm reads only files inside the chart, so it gets copies."""
_MODULES = (overview, task, logs, capacity, scheduler, database, pipeline, cost)


def build_files() -> dict[Path, str]:
    files = {
        GENERATED / RULES: format_rules(list_rules(Tuning())),
        CHART / "alerts.json": _format({"alerts": list_templates()}),
    }
    manual = runbooks.make_board((ROOT / "docs" / "runbooks.md").read_text(encoding="utf-8"))
    for board in map(build_board, [*(module.BOARD for module in _MODULES), manual]):
        name = f"{board['uid']}.json"
        files[GENERATED / name] = files[CHART / name] = _format(board)
    return files


def _format(value: object) -> str:
    return json.dumps(value, indent=1, sort_keys=True) + "\n"


def main() -> None:
    files = build_files()
    for path in (*GENERATED.iterdir(), *CHART.iterdir()):
        path.unlink()
    for path, text in files.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
