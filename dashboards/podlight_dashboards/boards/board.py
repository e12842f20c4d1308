"""A dashboard's frame: the shared variables, the links to the others, and the layout."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from podlight.model.metrics import agent, attempts, exporter
from podlight_dashboards.boards.panels import PROMETHEUS, Panel, link_row
from podlight_dashboards.boards.queries import TASK

Variable = Builder[model.VariableModel]
Row = Sequence[Panel]
"""Panels side by side, of equal width."""

TASK_LINKS = {
    "This task over time": link_row("podlight-task", TASK),
    "Its logs": link_row("podlight-logs", TASK) + "&${__url_time_range}",
}
WHOLE = " It counts whole installs, whichever DAG is selected."
_TAG = "podlight"
_WIDTH = 24
_CLUSTER = 'cluster="$cluster"'
_INSTALL = f'{_CLUSTER}, install=~"$install"'


def _either(*names: str) -> str:
    return f'__name__=~"{"|".join(names)}"'


# Clusters and installs are still offered while their exporter is down, or if there is none.
_SHARED = {
    "cluster": ("Cluster", f"{{{_either(exporter.INFO.name, agent.SPOOL_LIMIT.name)}}}"),
    "install": (
        "Install",
        f"{{{_either(attempts.INSTALL_INFO.name, agent.LINES_READ.name)}, {_CLUSTER}}}",
    ),
    "dag_id": ("DAG", f"{attempts.TASK_RETRIES.name}{{{_INSTALL}}}"),
    "task_id": ("Task", f'{attempts.TASK_RETRIES.name}{{{_INSTALL}, dag_id=~"$dag_id"}}'),
}


class Board(NamedTuple):
    name: str
    question: str
    rows: Sequence[Row | str]
    """A text starts a section."""
    since: str = "6h"
    refresh: str = "1m"
    single: tuple[str, ...] = ()
    """The shared variables that take exactly one value here. The cluster always does."""
    unused: tuple[str, ...] = ()
    """Those that are hidden. They still carry the selection on to the next dashboard."""
    variables: Sequence[Variable] = ()


def list_values(name: str, series: str, label: str) -> dashboard.QueryVariable:
    query = f"label_values({series}, {label})"
    return (
        dashboard.QueryVariable(name)
        .datasource(PROMETHEUS)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_DASHBOARD_LOAD)
        .sort(model.VariableSort.ALPHABETICAL_CASE_INSENSITIVE_ASC)
    )


def _share_variables(board: Board) -> list[Variable]:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    variables: list[Variable] = [source]
    for name, (label, series) in _SHARED.items():
        variable = list_values(name, series, name).label(label)
        if name not in ("cluster", *board.single):
            everything = model.VariableOption(True, ["All"], ["$__all"])
            variable.multi(True).include_all(True).all_value(".*").current(everything)
        if name in board.unused:
            variable.hide(model.VariableHide.HIDE_VARIABLE)
        variables.append(variable)
    return variables


def build_board(board: Board) -> dict[str, Any]:
    others = (
        dashboard.DashboardLink("Podlight")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([_TAG])
        .include_vars(True)
        .keep_time(True)
    )
    builder = (
        dashboard.Dashboard(f"Podlight / {board.name}")
        .uid(f"podlight-{board.name.lower()}")
        .description(board.question)
        .tags([_TAG])
        .time(f"now-{board.since}", "now")
        .refresh(board.refresh)
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([*_share_variables(board), *board.variables])
        .link(others)
    )
    for row in board.rows:
        if isinstance(row, str):
            builder.with_row(dashboard.Row(row))
            continue
        for panel in row:
            place = panel.build().grid_pos
            assert place
            place.w = _WIDTH // len(row)
            builder.with_panel(panel)
    built = builder.build()
    for number, one in enumerate(built.panels or (), 1):
        one.id_val = number
    text = JSONEncoder().encode(built)
    # Grafana escapes a value for a regular expression only if its variable can take several.
    for name in board.single:
        text = text.replace(rf"{name}=~\"${name}\"", rf"{name}=\"${name}\"")
    return dict(json.loads(text))
