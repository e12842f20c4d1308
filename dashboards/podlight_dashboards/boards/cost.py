"""What does it all cost, and how much of that is waste?"""

from grafana_foundation_sdk.models.dashboard import VariableHide

from podlight.model.metrics import attempts
from podlight.model.metrics import cost as metrics
from podlight_dashboards.boards.board import TASK_LINKS, WHOLE, Board, list_values
from podlight_dashboards.boards.panels import Column, Panel, bars, figure, link_row, ranking
from podlight_dashboards.boards.queries import TASK, gain, growth, highest, select, top, total

_DAG = "install, dag_id"
_ESTIMATE = " An estimate, at the configured prices."
_WHOLE = _ESTIMATE + WHOLE
_RECENT = _ESTIMATE + " Tasks long idle are left out; `podlight report` has them all."
_TEAMS = f"topk by (install) (1, group by (install, team) ({select(attempts.INSTALL_INFO)}))"
_BY_INSTALL = total(metrics.COST, by="install")
_UNUSED = (
    f"{highest(attempts.TASK_MEMORY_REQUEST, by=TASK)} - "
    f"{highest(attempts.TASK_PEAK_MEMORY, by=TASK)}"
)


def _part(title: str, description: str, *matchers: str) -> Panel:
    query = total(metrics.COST, *matchers)
    return figure(f"{title} ($currency)", description + _WHOLE, "short", query).decimals(2)


def _cost(query: str) -> Column:
    return Column("Cost", "short", query)


BOARD = Board(
    "Cost",
    "What does it all cost, and how much of that is waste? Every amount is an estimate.",
    [
        [
            _part("Estimated cost", "Tasks and Airflow's own pods, over the range."),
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
            bars(
                "Cost over time ($currency)",
                "Counted as attempts settle." + _WHOLE,
                "short",
                {"{{part}}": growth(metrics.COST, by="part")},
            ),
        ],
        [
            ranking(
                "By install ($currency)",
                "Over the range, with each install's team." + _WHOLE,
                "install, team",
                _cost(
                    f"{_BY_INSTALL} * on (install) group_left (team) {_TEAMS} "
                    f"or on (install) {_BY_INSTALL}"
                ),
            ),
            ranking(
                "By component ($currency)",
                "Airflow's own pods over the range." + _WHOLE,
                "install, component",
                _cost(top(total(metrics.COMPONENT_COST, by="install, component"))),
            ),
            ranking(
                "By DAG ($currency)",
                "The costliest DAGs over the range." + _RECENT,
                f"{_DAG}, counted",
                _cost(top(gain(metrics.TASK_COST, by=_DAG))),
                links={"This DAG's cost": link_row("podlight-cost", _DAG) + "&${__url_time_range}"},
            ),
        ],
        [
            ranking(
                "By task ($currency)",
                "The costliest tasks over the range." + _RECENT,
                f"{TASK}, counted",
                _cost(top(gain(metrics.TASK_COST, by=TASK))),
                links=TASK_LINKS,
            ),
            ranking(
                "Memory requested and not used",
                "The request less the peak, in each task's latest run. "
                "`podlight advise` says what is safe to ask for.",
                TASK,
                Column("Unused", "bytes", top(f"{_UNUSED} > 0")),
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
