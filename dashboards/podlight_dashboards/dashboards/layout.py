"""Builds a dashboard's JSON: the shared variables, the links to the others, and the grid."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

from podlight.model.metrics import agent, attempts, exporter
from podlight_dashboards.dashboards.panels import PROMETHEUS, Panel, link_row, make_link
from podlight_dashboards.dashboards.queries import TASK

Variable = Builder[model.VariableModel]
Row = Sequence[Panel]
"""Panels side by side, of equal width."""

TASK_LINKS = {
    "This task over time": link_row("podlight-task", TASK),
    "Its logs": link_row("podlight-logs", TASK) + "&${__url_time_range}",
}
WHOLE_INSTALLS = " It counts whole installs, whichever DAG is selected."
_TAG = "podlight"
_WIDTH = 24
_CLUSTER = 'cluster="$cluster"'
_INSTALL = f'{_CLUSTER}, install=~"$install"'
_MULTI_VALUED = ("install", "dag_id", "task_id")
_INSTALL_METRICS = (attempts.INSTALL_INFO.name, agent.LINES_READ.name)


def _either(*names: str) -> str:
    return f'__name__=~"{"|".join(names)}"'


# Clusters and installs are still offered while their exporter is down, or if there is none.
_SHARED = {
    "cluster": ("Cluster", f"{{{_either(exporter.INFO.name, agent.SPOOL_LIMIT.name)}}}"),
    "install": ("Install", f"{{{_either(*_INSTALL_METRICS)}, {_CLUSTER}}}"),
    "dag_id": ("DAG", f"{attempts.TASK_RETRIES.name}{{{_INSTALL}}}"),
    "task_id": ("Task", f'{attempts.TASK_RETRIES.name}{{{_INSTALL}, dag_id=~"$dag_id"}}'),
}


class DashboardSpec(NamedTuple):
    """Says what one dashboard shows, and how it differs from the others."""

    name: str
    question: str
    rows: Sequence[Row | str]
    """A text starts a section."""
    since: str = "6h"
    refresh: str = "1m"
    single_valued: tuple[str, ...] = ()
    """The shared variables that take exactly one value here. The cluster always does."""
    hidden: tuple[str, ...] = ()
    """Those that it does not use. They still carry the selection on to the next dashboard."""
    variables: Sequence[Variable] = ()

    @property
    def uid(self) -> str:
        return f"podlight-{self.name.lower()}"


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


def _share_variables(spec: DashboardSpec) -> list[Variable]:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    variables: list[Variable] = [source]
    for name, (label, series) in _SHARED.items():
        variable = list_values(name, series, name).label(label)
        if name not in ("cluster", *spec.single_valued):
            everything = model.VariableOption(True, ["All"], ["$__all"])
            variable.multi(True).include_all(True).all_value(".*").current(everything)
        if name in spec.hidden:
            variable.hide(model.VariableHide.HIDE_VARIABLE)
        variables.append(variable)
    return variables


def _name_first(spec: DashboardSpec, name: str) -> str:
    """The variable that holds exactly one value of the shared variable *name*."""
    return name if name in spec.single_valued else f"first_{name}"


def _list_first_variables(spec: DashboardSpec) -> Iterator[Variable]:
    """Hidden variables, each with the first value that its shared variable's selection matches."""
    matchers = {name: f'{name}=~"${name}"' for name in _MULTI_VALUED}
    for name in _MULTI_VALUED:
        if name not in spec.single_valued:
            metrics = (*(_INSTALL_METRICS if name == "install" else ()), attempts.TASK_RETRIES.name)
            series = f"{{{', '.join((_either(*metrics), _CLUSTER, *matchers.values()))}}}"
            variable = list_values(_name_first(spec, name), series, name)
            yield variable.hide(model.VariableHide.HIDE_VARIABLE)
        matchers[name] = f'{name}="${_name_first(spec, name)}"'


def _link_to(target: DashboardSpec, source: DashboardSpec) -> dashboard.DashboardLink:
    """Grafana's `includeVars` would pass "All", or a list, to a variable that takes one value."""
    selection = "&".join(
        f"var-{name}=${{{_name_first(source, name)}:percentencode}}"
        if name in target.single_valued
        else f"${{{name}:queryparam}}"
        for name in ("datasource", *_SHARED)
    )
    link = make_link(target.name, f"/d/{target.uid}?{selection}")
    return link.type(model.DashboardLinkType.LINK).keep_time(True)


def build_dashboard(spec: DashboardSpec, every: Sequence[DashboardSpec]) -> dict[str, Any]:
    """The JSON of *spec*, with links to the others among *every*."""
    builder = (
        dashboard.Dashboard(f"Podlight / {spec.name}")
        .uid(spec.uid)
        .description(spec.question)
        .tags([_TAG])
        .time(f"now-{spec.since}", "now")
        .refresh(spec.refresh)
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([*_share_variables(spec), *spec.variables, *_list_first_variables(spec)])
        .links([_link_to(other, spec) for other in every if other is not spec])
    )
    for row in spec.rows:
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
    for name in spec.single_valued:
        text = text.replace(rf"{name}=~\"${name}\"", rf"{name}=\"${name}\"")
    return dict(json.loads(text))
