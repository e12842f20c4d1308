"""Builds the few kinds of panel that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Literal, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = Builder[model.Panel]
Unit = Literal["short", "s", "bytes", "Bps", "cps", "percentunit", "dateTimeFromNow", "string"]
Links = Mapping[str, str]
"""Addresses by title."""

PROMETHEUS = kinds.DataSourceRef("prometheus", "${datasource}")
_BARS = 100
_DASHED = {"fill": "dash", "dash": [10, 10]}
# A series has one colour on every dashboard.
_COLOURS_BY_LABEL = {
    "state": {
        "success": "green",
        "failed": "red",
        "skipped": "#ff9eb5",
        "stopped": "orange",
        "unknown": "#8e8e8e",
        "waiting": "yellow",
        "running": "blue",
        "deferred": "purple",
        "scheduled": "#d2b48c",
        "queued": "dark-yellow",
        "up_for_retry": "light-orange",
        "up_for_reschedule": "#40e0d0",
        "active": "blue",
        "connected": "blue",
        "idle": "super-light-blue",
        "idle_in_transaction": "orange",
        "blocked": "red",
        "complete": "green",
        "followed": "green",
        "empty": "super-light-green",
        "shipping": "yellow",
        "withheld": "orange",
        "lost": "red",
        "unreadable": "red",
    },
    "stage": {"waiting": "yellow", "overhead": "orange", "execution": "blue", "deferred": "purple"},
    "phase": {
        "Pending": "yellow",
        "Running": "blue",
        "scheduled": "#d2b48c",
        "queued": "dark-yellow",
        "execution": "blue",
        "deferred": "purple",
    },
    "part": {
        "used": "blue",
        "idle": "super-light-blue",
        "startup": "orange",
        "failed": "red",
        "components": "purple",
    },
}
_COLOURS_BY_NAME = {"limit": "red", "request": "orange", "peak": "blue", "used": "blue"}


class TableColumn(NamedTuple):
    """Describes one column of a ranked table, with the query that fills it."""

    title: str
    unit: Unit
    query: str


def _choose_colours(legend: str) -> dict[str, str]:
    """The colours of the series that a legend's template can name."""
    if legend in _COLOURS_BY_NAME:
        return {legend: _COLOURS_BY_NAME[legend]}
    return _COLOURS_BY_LABEL.get(legend.strip("{}"), {})


def _query(number: int, expression: str) -> prometheus.Dataquery:
    name = ascii_uppercase[number]
    return prometheus.Dataquery().ref_id(name).datasource(PROMETHEUS).expr(expression)


def set_field(**values: object) -> list[model.DynamicConfigValue]:
    """Overrides of a field's options. `custom_x` stands for `custom.x`."""
    return [model.DynamicConfigValue(key.replace("_", "."), one) for key, one in values.items()]


def _steps(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    thresholds = [model.Threshold(value, colour) for value, colour in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def stat_panel(
    title: str, description: str, unit: Unit, query: str, red_at: float | None = None
) -> stat.Panel:
    """One number, as it is at the end of the range. It turns red at *red_at*."""
    steps = _steps((None, "text")) if red_at is None else _steps((None, "green"), (red_at, "red"))
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .height(4)
        .datasource(PROMETHEUS)
        .with_target(_query(0, query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .color_mode(kinds.BigValueColorMode.VALUE)
        .thresholds(steps)
        .no_value("no data")
    )


def line_chart(
    title: str, description: str, unit: Unit, queries: Mapping[str, str], stacked: bool = False
) -> timeseries.Panel:
    """Lines over time. *queries* are keyed by their legends."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .min(0)
        .height(8)
        .datasource(PROMETHEUS)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC_BY_NAME))
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(
            common.VizTooltipOptions()
            .mode(kinds.TooltipDisplayMode.MULTI)
            .sort(kinds.SortOrder.DESCENDING)
        )
        .max_data_points(500)
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(kinds.StackingMode.NORMAL)).fill_opacity(30)
    for number, (legend, query) in enumerate(queries.items()):
        panel.with_target(_query(number, query).range().legend_format(legend).interval("1m"))
        for name, colour in _choose_colours(legend).items():
            panel.override_by_name(name, set_field(color={"mode": "fixed", "fixedColor": colour}))
        if legend in ("limit", "request"):
            bound = set_field(
                custom_lineStyle=_DASHED, custom_fillOpacity=0, custom_stacking={"mode": "none"}
            )
            panel.override_by_name(legend, bound)
    return panel


def bar_chart(
    title: str, description: str, unit: Unit, queries: Mapping[str, str]
) -> timeseries.Panel:
    """What happened within each step. The steps are few, so that a lone bar is easy to see."""
    return (
        line_chart(title, description, unit, queries, stacked=True)
        .draw_style(kinds.GraphDrawStyle.BARS)
        .bar_alignment(kinds.BarAlignment.BEFORE)
        .fill_opacity(80)
        .max_data_points(_BARS)
    )


def point_chart(
    title: str, description: str, unit: Unit, queries: Mapping[str, str]
) -> timeseries.Panel:
    """Lines of values that exist only in the steps in which something happened."""
    panel = line_chart(title, description, unit, queries).max_data_points(_BARS)
    return panel.show_points(kinds.VisibilityMode.ALWAYS)


def make_link(title: str, url: str) -> dashboard.DashboardLink:
    link = dashboard.DashboardLink(title).url(url)
    # The SDK sets `inControlsMenu` on every link, which hides it on Grafana 12.
    link.build().placement = None  # type: ignore[assignment]
    return link


def start_table(title: str, description: str, links: Links) -> table.Panel:
    return (
        table.Panel()
        .title(title)
        .description(description)
        .unit("string")
        .height(8)
        .data_links([make_link(name, url) for name, url in links.items()])
    )


def order_fields(
    fields: Sequence[str], titles: Mapping[str, str]
) -> list[model.DataTransformerConfig]:
    """Keep only these fields, in this order."""
    order = {name: at for at, name in enumerate(fields)}
    return [
        model.DataTransformerConfig("filterFieldsByName", options={"include": {"names": fields}}),
        model.DataTransformerConfig(
            "organize", options={"indexByName": order, "renameByName": titles}
        ),
    ]


def label_table(title: str, description: str, labels: str, query: str, links: Links) -> table.Panel:
    """A row for each series, with only its *labels*."""
    return (
        start_table(title, description, links)
        .no_value("none")
        .datasource(PROMETHEUS)
        .with_target(_query(0, query).instant().format(PromQueryFormat.TABLE))
        .transformations(order_fields(labels.split(", "), {}))
    )


def ranked_table(
    title: str, description: str, labels: str, *columns: TableColumn, links: Links | None = None
) -> table.Panel:
    """A row for each set of *labels*, sorted by the first column."""
    panel = start_table(title, description, links or {}).no_value("none").datasource(PROMETHEUS)
    # Grafana names the values after their query only if several queries return something.
    titles = {"Value": columns[0].title}
    for number, column in enumerate(columns):
        query = f"({column.query}) and {columns[0].query}" if number else column.query
        panel.with_target(_query(number, query).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(column.title, set_field(unit=column.unit))
        titles[f"Value #{ascii_uppercase[number]}"] = column.title
    merge = model.DataTransformerConfig("merge", options={})
    order = common.TableSortByFieldState().display_name(columns[0].title).desc(True)
    fields = [*labels.split(", "), *titles]
    return panel.transformations([merge, *order_fields(fields, titles)]).sort_by([order])


def cell(name: str) -> str:
    """For a link: the value in the same row as it is shown, so `no_value` for an empty cell."""
    return f"${{__data.fields.{name}:percentencode}}"


def link_row(uid: str, labels: str) -> str:
    """The address of a dashboard, with the row's *labels* selected."""
    chosen = "&".join(f"var-{name}={cell(name)}" for name in labels.split(", "))
    return f"/d/{uid}?${{datasource:queryparam}}&${{cluster:queryparam}}&{chosen}"
