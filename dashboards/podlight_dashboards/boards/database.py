"""Will the database run out of connections?"""

from podlight.model.metrics import databases as metrics
from podlight_dashboards.boards.board import TASK_LINKS, Board, list_values
from podlight_dashboards.boards.panels import Column, chart, figure, ranking
from podlight_dashboards.boards.queries import TASK, add, highest, peak, select, top

_CHOSEN = 'database="$database"'
_USED, _LIMIT = add(metrics.DATABASE_CONNECTIONS, _CHOSEN), add(metrics.DATABASE_LIMIT, _CHOSEN)
_ALL_HELD = f'{metrics.DATABASE_HELD.name}{{cluster="$cluster", install="$install", {_CHOSEN}}}'

BOARD = Board(
    "Database",
    "Will this database run out of connections, and who holds them?",
    [
        [
            figure(
                "Of the limit",
                "Connections to the whole server, as a share of what it accepts.",
                "percentunit",
                f"{_USED} / {_LIMIT}",
                bad=0.9,
            ),
            figure("Connections", "To the whole server, a pooler's own included.", "short", _USED),
            figure(
                "Blocked",
                "Connections that wait for a lock.",
                "short",
                add(metrics.DATABASE_CONNECTIONS, _CHOSEN, 'state="blocked"'),
                bad=1,
            ),
            figure(
                "Waiting at the pooler",
                "Clients that wait for a server connection.",
                "short",
                add(metrics.POOLER_CLIENTS, _CHOSEN, 'state="waiting"'),
                bad=1,
            ),
            figure(
                "Longest pooler wait",
                "How long the oldest of them has waited.",
                "s",
                highest(metrics.POOLER_WAIT, _CHOSEN),
                bad=1,
            ),
            figure(
                "Unreadable views",
                "The views whose last poll failed: connections, pooler or scheduler. "
                "The exporter's log says why.",
                "short",
                f"sum(1 - {select(metrics.DATABASE_UP, _CHOSEN)})",
                bad=1,
            ),
        ],
        [
            chart(
                "Connections against the limit",
                "To the whole server, a pooler's own included.",
                "short",
                {
                    "{{state}}": add(metrics.DATABASE_CONNECTIONS, _CHOSEN, by="state"),
                    "limit": _LIMIT,
                },
                stacked=True,
            ),
            chart(
                "Who holds them",
                "Each client once, whether it connects directly or through a pooler.",
                "short",
                {"{{component}}": f"sum by (component) ({_ALL_HELD})"},
                stacked=True,
            ),
        ],
        [
            ranking(
                "Tasks that hold most",
                "The connections that each task holds now.",
                TASK,
                Column(
                    "Connections",
                    "short",
                    top(add(metrics.DATABASE_HELD, _CHOSEN, 'task_id!=""', by=TASK)),
                ),
                links=TASK_LINKS,
            ),
            chart(
                "Poll time",
                "How long the exporter's queries take.",
                "s",
                {"{{view}}": peak(metrics.DATABASE_POLL, _CHOSEN, by="view")},
            ),
        ],
        "Poolers",
        [
            chart(
                "Pooler clients",
                "Connections to PgBouncer or ProxySQL.",
                "short",
                {
                    "{{state}}": add(metrics.POOLER_CLIENTS, _CHOSEN, by="state"),
                    "limit": add(metrics.POOLER_LIMIT, _CHOSEN),
                },
                stacked=True,
            ),
            chart(
                "Pooler waits",
                "How long the oldest waiting client has waited.",
                "s",
                {"peak": peak(metrics.POOLER_WAIT, _CHOSEN)},
            ),
        ],
    ],
    # Installs may share a server, and each then reports all of its connections.
    single=("install",),
    variables=[list_values("database", select(metrics.DATABASE_UP), "database").label("Database")],
)
