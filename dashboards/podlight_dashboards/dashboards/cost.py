"""The Cost dashboard shows what the tasks cost, and how much of that is waste."""

from grafana_foundation_sdk.models.dashboard import VariableHide

from podlight.model.metrics import attempts
from podlight.model.metrics import cost as metrics
from podlight_dashboards.dashboards.layout import (
    TASK_LINKS,
    WHOLE_INSTALLS,
    DashboardSpec,
    list_values,
)
from podlight_dashboards.dashboards.panels import (
    Panel,
    TableColumn,
    bar_chart,
    link_row,
    ranked_table,
    stat_panel,
)
from podlight_dashboards.dashboards.queries import (
    TASK,
    increase_between_ends,
    increase_in_range,
    increase_in_step,
    max_of,
    select,
    top,
)

_DAG = "install, dag_id"
_ESTIMATE = " An estimate, at the configured prices."
_WHOLE = _ESTIMATE + WHOLE_INSTALLS
_RECENT = _ESTIMATE + " Tasks long idle are left out; `podlight report` has them all."
_TEAMS = f"topk by (install) (1, group by (install, team) ({select(attempts.INSTALL_INFO)}))"
_BY_INSTALL = increase_in_range(metrics.COST, by="install")
_UNUSED = (
    f"{max_of(attempts.TASK_MEMORY_REQUEST, by=TASK)} - "
    f"{max_of(attempts.TASK_PEAK_MEMORY, by=TASK)}"
)


def _part(title: str, description: str, *matchers: str) -> Panel:
    query = increase_in_range(metrics.COST, *matchers)
    return stat_panel(f"{title} ($currency)", description + _WHOLE, "short", query).decimals(2)


def _cost(query: str) -> TableColumn:
    return TableColumn("Cost", "short", query)


DASHBOARD = DashboardSpec(
    "Cost",
    "What does it all cost, and how much of that is waste? Every amount is an estimate.",
    [
        [
            _part("Estimated cost", "Tasks, Airflow's own pods and Glue runs, over the range."),
            _part("Used", "The CPU, memory and GPUs that tasks used.", 'part="used"'),
            _part("Idle", "What was requested and not used.", 'part="idle"'),
            _part(
                "Start-up",
                "The time that pods held a node before their task ran.",
                'part="startup"',
            ),
            _part("Failed", "Attempts that failed.", 'part="failed"'),
            _part(
                "Components",
                "Schedulers and Airflow's other pods, counted once an hour.",
                'part="components"',
            ),
        ],
        [
            bar_chart(
                "Cost over time ($currency)",
                "Counted as attempts settle." + _WHOLE,
                "short",
                {"{{part}}": increase_in_step(metrics.COST, by="part")},
            ),
        ],
        [
            ranked_table(
                "By install ($currency)",
                "Over the range, with each install's team." + _WHOLE,
                "install, team",
                _cost(
                    f"{_BY_INSTALL} * on (install) group_left (team) {_TEAMS} "
                    f"or on (install) {_BY_INSTALL}"
                ),
            ),
            ranked_table(
                "By component ($currency)",
                "Airflow's own pods over the range." + _WHOLE,
                "install, component",
                _cost(top(increase_in_range(metrics.COMPONENT_COST, by="install, component"))),
            ),
            ranked_table(
                "By DAG ($currency)",
                "The costliest DAGs over the range." + _RECENT,
                f"{_DAG}, counted",
                _cost(top(increase_between_ends(metrics.TASK_COST, by=_DAG))),
                links={"This DAG's cost": link_row("podlight-cost", _DAG) + "&${__url_time_range}"},
            ),
        ],
        [
            ranked_table(
                "By task ($currency)",
                "The costliest tasks over the range." + _RECENT,
                f"{TASK}, counted",
                _cost(top(increase_between_ends(metrics.TASK_COST, by=TASK))),
                links=TASK_LINKS,
            ),
            ranked_table(
                "Memory requested and not used",
                "The request less the peak, in each task's latest run. "
                "`podlight advise` says what is safe to ask for.",
                TASK,
                TableColumn("Unused", "bytes", top(f"{_UNUSED} > 0")),
                links=TASK_LINKS,
            ),
        ],
    ],
    since="7d",
    refresh="",
    variables=[
        list_values("currency", select(metrics.COST_INFO), "currency").hide(
            VariableHide.HIDE_VARIABLE
        )
    ],
)
