import pytest

from tests.dashboards.alerts.cases import PAY, check, each, fires, quiet, series

pytestmark = pytest.mark.servers
MAIN = {**PAY, "database": "main"}
NEAR = "The database main of pay, or its pooler, is at 95% of its connection limit."


def connections(idle):
    return (
        series("database_connection_limit", 100, MAIN)
        | series("database_connections", 10, MAIN, state="active")
        | series("database_connections", idle, MAIN, state="idle")
    )


POOLER = series("pooler_clients", 950, MAIN, state="connected") | series(
    "pooler_client_limit", 1000, MAIN
)
DOWN = series("database_up", 0, MAIN, view="connections") | series(
    "database_up", 0, MAIN, view="scheduler"
)

CASES = [
    fires("ConnectionsNearLimit", "at the server", connections(85), NEAR, MAIN),
    fires("ConnectionsNearLimit", "at the pooler", connections(10) | POOLER, NEAR, MAIN),
    quiet("ConnectionsNearLimit", "a burst", connections("10x38 85 85")),
    fires(
        "ConnectionsHeadingForLimit",
        "a leak",
        connections("25+1x40"),
        "The database main of pay is at 75% of its connection limit, and on course to reach it.",
        MAIN,
    ),
    quiet("ConnectionsHeadingForLimit", "high and level", connections(70)),
    quiet("ConnectionsHeadingForLimit", "one step up", connections("0x22 60x17")),
    fires(
        "PoolerClientsWaiting",
        "for long",
        series("pooler_longest_wait_seconds", 8, MAIN),
        "Clients wait 8s at the pooler of the database main of pay.",
        MAIN,
    ),
    quiet("PoolerClientsWaiting", "a moment", series("pooler_longest_wait_seconds", 0.02, MAIN)),
    fires(
        "DataSourceDown",
        "once for all its views",
        DOWN,
        "The exporter cannot read the database main of pay, or its pooler, "
        "so their alerts cannot fire.",
        MAIN,
    ),
    quiet(
        "DataSourceDown", "a failover", series("database_up", "1x38 0 0", MAIN, view="connections")
    ),
]


@each(CASES)
def test_alert(case, tmp_path):
    check(case, tmp_path)
