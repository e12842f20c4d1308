"""The Logs dashboard lists recent attempts and shows one's lines. Airflow's log view links here."""

import json
import re
from urllib.parse import quote

from grafana_foundation_sdk.builders import dashboard, logs, loki
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.loki import LokiQueryDirection

from podlight.model.metrics.attempts import INSTALL_INFO
from podlight.model.origin import JOB
from podlight_dashboards.dashboards.layout import DashboardSpec, Variable, list_values
from podlight_dashboards.dashboards.panels import (
    Links,
    Panel,
    label_table,
    link_row,
    order_fields,
    start_table,
)
from podlight_dashboards.dashboards.queries import select

_LOKI = common.DataSourceRef("loki", "${loki}")
_BOXES = {
    "run_id": ("Run", ""),
    "map_index": ("Map index", "-1"),
    "try_number": ("Try", "1"),
    "loop": ("Loop", ""),
}
_ATTEMPT = ("dag_id", "task_id", *_BOXES)
_MAX_LINES = 5000
_MAX_FOUND = 500
_TO_ATTEMPT = link_row("podlight-logs", ", ".join(("install", *_ATTEMPT))) + (
    "&${loki:queryparam}&${traces:queryparam}&${__url_time_range}"
)


def _select_lines(components: str) -> str:
    """Ids are structured metadata, which a selector's braces do not see."""
    streams = f'job="{JOB}", cluster="$cluster", install="$install", component=~"{components}"'
    return f'{{{streams}}} | dag_id=~"$dag_id" | task_id=~"$task_id"'


_LINES = _select_lines("task|exporter") + "".join(
    f" | {name}=${{{name}:doublequote}}" for name in _BOXES
)
# Percent-encoding is the one format of Grafana's that escapes quotes, backticks and backslashes.
_SEARCH = _select_lines("task|exporter") + (
    ' | label_format found=`{{ contains (urldecode "${search:percentencode}") __line__ }}`'
    ' | found="true"'
)
_OUTCOMES = _select_lines("exporter") + ' | json state="state", cause="cause", outcome="event"'


def _query(expression: str, lines: int) -> loki.Dataquery:
    query = loki.Dataquery().ref_id("A").datasource(_LOKI).expr(expression)
    return query.query_type("range").max_lines(lines)


def _tabulate(
    title: str, description: str, query: loki.Dataquery, fields: tuple[str, ...], links: Links
) -> Panel:
    spread = model.DataTransformerConfig(
        "extractFields", options={"source": "labels", "format": "json"}
    )
    return (
        start_table(title, description, links)
        .datasource(_LOKI)
        .with_target(query)
        .transformations([spread, *order_fields(fields, {})])
        .override_by_name("Time", [model.DynamicConfigValue("unit", "dateTimeAsIso")])
        .height(8 if len(fields) > 1 else 4)
    )


def _list_attempts(title: str, which: str, matcher: str) -> Panel:
    return _tabulate(
        title,
        f"The last 200 {which}, from their closing lines. Click one to read its log.",
        _query(f"{_OUTCOMES} | {matcher}", 200),
        ("Time", "install", *_ATTEMPT, "state", "cause", "outcome"),
        {"Read this attempt's log": _TO_ATTEMPT},
    )


def _quote(name: str) -> str:
    """Grafana's percent-encoding puts braces around a list, even of one. These ids need none."""
    return f"${{{name}:{'csv' if name in ('dag_id', 'task_id') else 'percentencode'}}}"


def _encode(text: str) -> str:
    """Percent-encode all but the `${variables}`, which Grafana encodes as it fills them in."""
    parts = enumerate(re.split(r"\$\{([\w.]+)\}", text))
    return "".join(_quote(part) if at % 2 else quote(part, safe="") for at, part in parts)


def _find_trace() -> Panel:
    source = {"type": "tempo", "uid": "${traces}"}
    query = {"refId": "A", "datasource": source, "queryType": "traceql", "query": "${__value.raw}"}
    panes = json.dumps(
        {"a": {"datasource": "${traces}", "queries": [query]}}, separators=(",", ":")
    )
    return _tabulate(
        "Trace",
        "The trace of the attempt's run. Its lines name one if the task exports spans.",
        _query(_LINES + r' | regexp `trace_id\W{1,3}(?P<trace>[0-9a-f]{32})` | trace!=""', 1),
        ("trace",),
        {"Open the trace": f"/explore?schemaVersion=1&panes={_encode(panes)}"},
    )


def _link_airflow() -> Panel:
    dag, task, run, index, try_number = map(_quote, _ATTEMPT[:5])
    base = f"${{__data.fields.airflow_url}}/dags/{dag}"
    return label_table(
        "Airflow",
        "Opens the attempt in Airflow, if the install has an `airflow_url`.",
        "airflow_url",
        select(INSTALL_INFO, 'airflow_url!=""'),
        {
            "Open in Airflow 3": f"{base}/runs/{run}/tasks/{task}/mapped/{index}"
            f"?try_number={try_number}",
            "Open in Airflow 2": f"{base}/grid?dag_run_id={run}&task_id={task}"
            f"&map_index={index}&tab=logs",
        },
    ).height(4)


def _link_splunk() -> Panel:
    """`name::value` matches the indexed field alone, but has no quoting for a run id."""
    place = (
        f"search index=${{__data.fields.splunk_index}} job::{JOB} "
        "cluster::${cluster} install::${install}"
    )
    ids = " ".join(
        f"{name}::${{{name}}}" for name in ("dag_id", "task_id", "map_index", "try_number")
    )
    searches = {
        "This attempt's lines": f'{place} {ids} | where run_id="${{run_id}}" | sort 0 _time seq',
        "Recent failed attempts": f'{place} component::exporter | spath | where state="failed" '
        "| table _time dag_id task_id run_id map_index try_number cause event",
    }
    info = select(INSTALL_INFO, 'splunk_url!=""')
    period = "earliest=${__from:date:seconds}&latest=${__to:date:seconds}"
    return label_table(
        "Splunk",
        "Ready-made searches, for an install whose Splunk has a `web_url`.",
        "splunk_url, splunk_index",
        f'label_replace({info}, "splunk_index", "*", "splunk_index", "")',
        {
            title: f"${{__data.fields.splunk_url}}/app/search/search?q={_encode(search)}&{period}"
            for title, search in searches.items()
        },
    ).height(4)


def _show_attempt() -> Panel:
    return _show_lines(
        "Lines",
        f"The first {_MAX_LINES:,} lines of the attempt in the range, with its closing lines. "
        "`podlight logs` prints a log of any length.",
        _query(_LINES, _MAX_LINES).direction(LokiQueryDirection.FORWARD),
    )


def _show_search() -> Panel:
    return _show_lines(
        "Lines that hold the text",
        f"The last {_MAX_FOUND} lines of the chosen DAGs and tasks, in any run, that hold the text "
        "in the Search box. Case counts. `podlight logs --grep` prints them all.",
        _query(_SEARCH, _MAX_FOUND),
    ).height(12)


def _show_lines(title: str, description: str, query: loki.Dataquery) -> logs.Panel:
    return (
        logs.Panel()
        .title(title)
        .description(description)
        .unit("string")
        .height(20)
        .datasource(_LOKI)
        .with_target(query)
        .show_time(True)
        .wrap_log_message(True)
        .enable_log_details(True)
        .sort_order(common.LogsSortOrder.ASCENDING)
    )


def _list_variables() -> list[Variable]:
    boxes = [
        dashboard.TextBoxVariable(name)
        .label(label)
        .default_value(value)
        .current(model.VariableOption(True, value, value))
        for name, (label, value) in {**_BOXES, "search": ("Search", "")}.items()
    ]
    named = list_values("loki_name", select(INSTALL_INFO), "loki_datasource")
    return [
        *boxes,
        named.hide(model.VariableHide.HIDE_VARIABLE),
        dashboard.DatasourceVariable("loki")
        .label("Loki")
        .type("loki")
        .regex("/^${loki_name:regex}/"),
        dashboard.DatasourceVariable("traces").label("Tempo").type("tempo"),
    ]


DASHBOARD = DashboardSpec(
    "Logs",
    "Which attempts failed, and what did one of them print?",
    [
        [_list_attempts("Recent failed attempts", "attempts that failed", 'state="failed"')],
        "The selected attempt",
        [_link_airflow(), _find_trace(), _link_splunk()],
        [_show_attempt()],
        "Search",
        [_show_search()],
        "Every attempt",
        [_list_attempts("Recent attempts", "attempts that ended", 'state!=""')],
    ],
    since="24h",
    refresh="",
    single_valued=("install",),
    variables=_list_variables(),
)
