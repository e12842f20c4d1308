"""The Pipeline dashboard shows whether Podlight itself keeps up."""

from podlight.model.metrics import agent, attempts, exporter, usage
from podlight_dashboards.dashboards.layout import DashboardSpec
from podlight_dashboards.dashboards.panels import (
    TableColumn,
    bar_chart,
    line_chart,
    ranked_table,
    stat_panel,
)
from podlight_dashboards.dashboards.queries import (
    estimated_increase,
    increase_in_step,
    max_in_step,
    max_of,
    rate,
    select,
    sum_of,
)
from podlight_dashboards.rules import THRESHOLDS

_STORES = 'store!="facts"'
_QUEUE = "install, store"
# A spool is a node's, whichever install is selected, and facts belong to no install.
_SPOOLED = f'sum without (install, store) ({agent.SPOOL.name}{{cluster="$cluster"}})'
_FULL = f"({_SPOOLED} or 0 * {select(agent.SPOOL_LIMIT)}) / {select(agent.SPOOL_LIMIT)}"
_FACTS_LAG = f'{agent.LAG.name}{{cluster="$cluster", store="facts"}}'
_AGENTS = f"(count({select(agent.SPOOL_LIMIT)}) or vector(0))"


def _or_zero(query: str) -> str:
    """Zero for a counter that has no series until it first counts, while an agent is up."""
    return f"{query} or 0 * count({select(agent.SPOOL_LIMIT)})"


DASHBOARD = DashboardSpec(
    "Pipeline",
    "Is every line and fact getting through?",
    [
        [
            stat_panel(
                "Lag",
                "How long the oldest line has waited for its store.",
                "s",
                max_of(agent.LAG, _STORES),
                red_at=THRESHOLDS["lag_seconds"],
            ),
            stat_panel(
                "Fullest spool",
                "At 100% a node starts to drop lines.",
                "percentunit",
                f"max({_FULL})",
                red_at=THRESHOLDS["spool_ratio"],
            ),
            stat_panel(
                "Lines lost",
                "Lines in the range that will never reach a store.",
                "short",
                estimated_increase(agent.LINES_LOST, _STORES),
                red_at=1,
            ),
            stat_panel(
                "Gaps",
                "Times in the range that an unknown number of lines may have been lost.",
                "short",
                estimated_increase(agent.GAPS),
                red_at=1,
            ),
            stat_panel(
                "Nodes without an agent",
                "Ready nodes, less the agents that Prometheus reaches.",
                "short",
                f"clamp_min({max_of(exporter.NODES)} - {_AGENTS}, 0)",
                red_at=1,
            ),
            stat_panel(
                "Exporter missing",
                "1 if Prometheus does not reach the exporter.",
                "short",
                f"1 - (group({select(exporter.INFO)}) or vector(0))",
                red_at=1,
            ),
        ],
        "Agents",
        [
            line_chart(
                "Lag by store",
                "How long the oldest batch has waited, on the node where that is longest.",
                "s",
                {
                    "{{install}} to {{store}}": max_in_step(agent.LAG, _STORES, by=_QUEUE),
                    "facts": f"max({_FACTS_LAG})",
                },
            ),
            line_chart(
                "Spools",
                "The five fullest, as a share of their limit.",
                "percentunit",
                {"{{node}}": f"topk(5, max by (node) ({_FULL}))"},
            ),
            line_chart(
                "Lines a second",
                "Read from pods, and acknowledged by each store.",
                "cps",
                {
                    "read": rate(agent.LINES_READ),
                    "sent to {{store}}": rate(agent.LINES_SENT, _STORES, by="store"),
                },
            ),
        ],
        [
            line_chart(
                "Lines lost and withheld",
                "Lost lines need action. "
                "Withheld ones were unmasked, a sidecar's, or are in the task's log already. "
                "Those that were too old for the store are from before collection began.",
                "cps",
                {
                    "lost: {{reason}}": rate(agent.LINES_LOST, _STORES, by="reason"),
                    "withheld: {{reason}}": rate(agent.LINES_WITHHELD, by="reason"),
                    "too old": _or_zero(rate(agent.LINES_TOO_OLD)),
                },
            ),
            line_chart(
                "Send errors",
                "Requests that failed and are tried again.",
                "cps",
                {"{{store}}: {{reason}}": rate(agent.SEND_ERRORS, by="store, reason")},
            ),
            line_chart(
                "Log volume",
                "The text that agents read.",
                "Bps",
                {"{{install}}": rate(agent.BYTES_READ, by="install")},
                stacked=True,
            ),
        ],
        [
            line_chart(
                "Container logs",
                "What the agents do with the logs that they hold open.",
                "short",
                {"{{state}}": sum_of(agent.LOGS, by="state")},
                stacked=True,
            ),
            line_chart(
                "Agents with a problem",
                "Agents that work around a problem, or cannot read their node's cgroups.",
                "short",
                {
                    "{{cause}}": sum_of(agent.PROBLEMS, by="cause"),
                    "cgroups": f"sum(1 - {select(usage.CGROUPS_READABLE)})",
                },
            ),
            line_chart(
                "Agent errors",
                "Unexpected errors, each confined to one log, pod or fact, and facts on a console "
                "that were skipped as invalid.",
                "cps",
                {
                    "errors": _or_zero(rate(agent.ERRORS)),
                    "invalid facts": _or_zero(rate(agent.INVALID_FACTS)),
                },
            ),
            bar_chart(
                "Attempts' logs",
                "The state of each attempt's log as the attempt settled.",
                "short",
                {"{{state}}": increase_in_step(attempts.LOGS, by="state") + " > 0"},
            ),
        ],
        "Exporter",
        [
            line_chart(
                "Facts a second",
                "Merged into the ledger, or skipped.",
                "cps",
                {"{{outcome}}": rate(exporter.FACTS, by="outcome")},
            ),
            line_chart(
                "Exporter errors",
                "Failures of its own work, and Kubernetes objects that it skipped. See its log.",
                "cps",
                {"errors": rate(exporter.ERRORS), "skipped": rate(exporter.SKIPPED_OBJECTS)},
            ),
            line_chart(
                "Outbox",
                "How long the oldest closing line or notice has waited.",
                "s",
                {"{{channel}}": max_in_step(exporter.OUTBOX_AGE, by="channel")},
            ),
        ],
        [
            line_chart(
                "Consumer lag",
                "Changes of attempts that each consumer has yet to act on.",
                "short",
                {"{{consumer}}": max_in_step(exporter.EVENTS, 'state="pending"', by="consumer")},
            ),
            line_chart(
                "Set aside",
                "Events that a consumer failed on, and messages that their destination refused. "
                "Both are retried, and block nothing else.",
                "short",
                {
                    "{{consumer}} events": max_in_step(
                        exporter.EVENTS, 'state="set_aside"', by="consumer"
                    ),
                    "{{channel}} messages": max_in_step(exporter.OUTBOX_SET_ASIDE, by="channel"),
                },
            ),
        ],
        [
            line_chart(
                "Ledger",
                "At its limit, the oldest attempts are deleted early.",
                "bytes",
                {"used": max_of(exporter.LEDGER_SIZE), "limit": max_of(exporter.LEDGER_LIMIT)},
            ),
            ranked_table(
                "Installs",
                "Tasks beyond the cap count as `__other__`. "
                "Plugin is 0 if the last task pod ran without it.",
                "install",
                TableColumn("Tasks", "short", max_of(attempts.TRACKED_TASKS, by="install")),
                TableColumn("Cap", "short", max_of(attempts.TRACKED_TASKS_LIMIT, by="install")),
                TableColumn("Plugin", "short", max_of(attempts.PLUGIN_ACTIVE, by="install")),
            ),
        ],
    ],
    hidden=("dag_id", "task_id"),
)
