"""Is Podlight itself keeping up?"""

from podlight.model.metrics import agent, attempts, exporter, usage
from podlight_dashboards.boards.board import Board
from podlight_dashboards.boards.panels import Column, bars, chart, figure, ranking
from podlight_dashboards.boards.queries import add, estimate, growth, highest, peak, rate, select

_STORES = 'store!="facts"'
_LANE = "install, store"
# A spool is a node's, whichever install is selected, and facts belong to no install.
_SPOOLED = f'sum without (install, store) ({agent.SPOOL.name}{{cluster="$cluster"}})'
_FULL = f"({_SPOOLED} or 0 * {select(agent.SPOOL_LIMIT)}) / {select(agent.SPOOL_LIMIT)}"
_FACTS_LAG = f'{agent.LAG.name}{{cluster="$cluster", store="facts"}}'
_AGENTS = f"(count({select(agent.SPOOL_LIMIT)}) or vector(0))"

BOARD = Board(
    "Pipeline",
    "Is every line and fact getting through?",
    [
        [
            figure(
                "Lag",
                "How long the oldest line has waited for its store.",
                "s",
                highest(agent.LAG, _STORES),
                bad=300,
            ),
            figure(
                "Fullest spool",
                "At 100% a node starts to drop lines.",
                "percentunit",
                f"max({_FULL})",
                bad=0.7,
            ),
            figure(
                "Lines lost",
                "Lines in the range that will never reach a store.",
                "short",
                estimate(agent.LINES_LOST, _STORES),
                bad=1,
            ),
            figure(
                "Gaps",
                "Times in the range that an unknown number of lines may have been lost.",
                "short",
                estimate(agent.GAPS),
                bad=1,
            ),
            figure(
                "Nodes without an agent",
                "Ready nodes, less the agents that Prometheus reaches.",
                "short",
                f"clamp_min({highest(exporter.NODES)} - {_AGENTS}, 0)",
                bad=1,
            ),
            figure(
                "Exporter missing",
                "1 if Prometheus does not reach the exporter.",
                "short",
                f"1 - (group({select(exporter.INFO)}) or vector(0))",
                bad=1,
            ),
        ],
        "Agents",
        [
            chart(
                "Lag by store",
                "How long the oldest batch has waited, on the node where that is longest.",
                "s",
                {
                    "{{install}} to {{store}}": peak(agent.LAG, _STORES, by=_LANE),
                    "facts": f"max({_FACTS_LAG})",
                },
            ),
            chart(
                "Spools",
                "The five fullest, as a share of their limit.",
                "percentunit",
                {"{{node}}": f"topk(5, max by (node) ({_FULL}))"},
            ),
            chart(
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
            chart(
                "Lines lost and withheld",
                "Lost lines are a fault. "
                "Withheld ones were unmasked, or are in the task's log already.",
                "cps",
                {
                    "lost: {{reason}}": rate(agent.LINES_LOST, _STORES, by="reason"),
                    "withheld: {{reason}}": rate(agent.LINES_WITHHELD, by="reason"),
                },
            ),
            chart(
                "Send errors",
                "Requests that failed and are tried again.",
                "cps",
                {"{{store}}: {{reason}}": rate(agent.SEND_ERRORS, by="store, reason")},
            ),
            chart(
                "Log volume",
                "The text that agents read.",
                "Bps",
                {"{{install}}": rate(agent.BYTES_READ, by="install")},
                stacked=True,
            ),
        ],
        [
            chart(
                "Container logs",
                "What the agents do with the logs that they hold open.",
                "short",
                {"{{state}}": add(agent.LOGS, by="state")},
                stacked=True,
            ),
            chart(
                "Agents with a fault",
                "Agents that work around a fault, or cannot read their node's cgroups.",
                "short",
                {
                    "{{cause}}": add(agent.PROBLEMS, by="cause"),
                    "cgroups": f"sum(1 - {select(usage.CGROUPS_READABLE)})",
                },
            ),
            bars(
                "Attempts' logs",
                "The state of each attempt's log as the attempt settled.",
                "short",
                {"{{state}}": growth(attempts.LOGS, by="state") + " > 0"},
            ),
        ],
        "Exporter",
        [
            chart(
                "Facts a second",
                "Merged into the ledger, or skipped.",
                "cps",
                {"{{outcome}}": rate(exporter.FACTS, by="outcome")},
            ),
            chart(
                "Exporter errors",
                "Failures of its own work. Its log says why.",
                "cps",
                {"errors": rate(exporter.ERRORS)},
            ),
            chart(
                "Outbox",
                "How long the oldest closing line or notice has waited.",
                "s",
                {"{{channel}}": peak(exporter.OUTBOX_AGE, by="channel")},
            ),
        ],
        [
            chart(
                "Ledger",
                "At its limit, the oldest attempts go early.",
                "bytes",
                {"used": highest(exporter.LEDGER_SIZE), "limit": highest(exporter.LEDGER_LIMIT)},
            ),
            ranking(
                "Installs",
                "Tasks beyond the cap count as `__other__`. "
                "Plugin is 0 if the last task pod ran without it.",
                "install",
                Column("Tasks", "short", highest(attempts.TRACKED_TASKS, by="install")),
                Column("Cap", "short", highest(attempts.TRACKED_TASKS_LIMIT, by="install")),
                Column("Plugin", "short", highest(attempts.PLUGIN_ACTIVE, by="install")),
            ),
        ],
    ],
    unused=("dag_id", "task_id"),
)
