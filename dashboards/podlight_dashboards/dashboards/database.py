"""The Database dashboard shows who holds the connections, and how near the limit is."""

from podlight.model.metrics import databases as metrics
from podlight_dashboards.dashboards.layout import TASK_LINKS, DashboardSpec, list_values
from podlight_dashboards.dashboards.panels import TableColumn, line_chart, ranked_table, stat_panel
from podlight_dashboards.dashboards.queries import TASK, max_in_step, max_of, select, sum_of, top
from podlight_dashboards.rules import THRESHOLDS

_CHOSEN = 'database="$database"'
_USED, _LIMIT = (
    sum_of(metrics.DATABASE_CONNECTIONS, _CHOSEN),
    sum_of(metrics.DATABASE_LIMIT, _CHOSEN),
)
_ALL_HELD = f'{metrics.DATABASE_HELD.name}{{cluster="$cluster", install="$install", {_CHOSEN}}}'

DASHBOARD = DashboardSpec(
    "Database",
    "Will this database run out of connections, and who holds them?",
    [
        [
            stat_panel(
                "Of the limit",
                "Connections to the whole server, as a share of what it accepts.",
                "percentunit",
                f"{_USED} / {_LIMIT}",
                red_at=THRESHOLDS["connections_ratio"],
            ),
            stat_panel(
                "Connections", "To the whole server, a pooler's own included.", "short", _USED
            ),
            stat_panel(
                "Blocked",
                "Connections that wait for a lock.",
                "short",
                sum_of(metrics.DATABASE_CONNECTIONS, _CHOSEN, 'state="blocked"'),
                red_at=1,
            ),
            stat_panel(
                "Waiting at the pooler",
                "Clients that wait for a server connection.",
                "short",
                sum_of(metrics.POOLER_CLIENTS, _CHOSEN, 'state="waiting"'),
                red_at=1,
            ),
            stat_panel(
                "Longest pooler wait",
                "How long the oldest of them has waited.",
                "s",
                max_of(metrics.POOLER_WAIT, _CHOSEN),
                red_at=1,
            ),
            stat_panel(
                "Unreadable views",
                "The views whose last poll failed: connections, pooler or scheduler. "
                "The exporter's log says why.",
                "short",
                f"sum(1 - {select(metrics.DATABASE_UP, _CHOSEN)})",
                red_at=1,
            ),
        ],
        [
            line_chart(
                "Connections against the limit",
                "To the whole server, a pooler's own included.",
                "short",
                {
                    "{{state}}": sum_of(metrics.DATABASE_CONNECTIONS, _CHOSEN, by="state"),
                    "limit": _LIMIT,
                },
                stacked=True,
            ),
            line_chart(
                "Who holds them",
                "Each client once, whether it connects directly or through a pooler.",
                "short",
                {"{{component}}": f"sum by (component) ({_ALL_HELD})"},
                stacked=True,
            ),
        ],
        [
            ranked_table(
                "Tasks that hold most",
                "The connections that each task holds now.",
                TASK,
                TableColumn(
                    "Connections",
                    "short",
                    top(sum_of(metrics.DATABASE_HELD, _CHOSEN, 'task_id!=""', by=TASK)),
                ),
                links=TASK_LINKS,
            ),
            line_chart(
                "Poll time",
                "How long the exporter's queries take.",
                "s",
                {"{{view}}": max_in_step(metrics.DATABASE_POLL, _CHOSEN, by="view")},
            ),
        ],
        "Poolers",
        [
            line_chart(
                "Pooler clients",
                "Connections to PgBouncer or ProxySQL.",
                "short",
                {
                    "{{state}}": sum_of(metrics.POOLER_CLIENTS, _CHOSEN, by="state"),
                    "limit": sum_of(metrics.POOLER_LIMIT, _CHOSEN),
                },
                stacked=True,
            ),
            line_chart(
                "Pooler waits",
                "How long the oldest waiting client has waited.",
                "s",
                {"peak": max_in_step(metrics.POOLER_WAIT, _CHOSEN)},
            ),
        ],
    ],
    # Installs may share a server, and each then reports all of its connections.
    single_valued=("install",),
    variables=[list_values("database", select(metrics.DATABASE_UP), "database").label("Database")],
)
