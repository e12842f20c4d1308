"""Defines the alerts on databases and their poolers."""

from podlight.model.metrics import databases as metrics
from podlight_dashboards.alerts import INSTALL, Alert, by, label, scoped, show_value

_DATABASE = (*INSTALL, "database")
_NAME = f"database {label('database')} of {label('install')}"
_SHARE = show_value("humanizePercentage")
_USED = (
    f"{by('sum', _DATABASE, scoped(metrics.DATABASE_CONNECTIONS))} / "
    f"{by('sum', _DATABASE, scoped(metrics.DATABASE_LIMIT))}"
)
_POOLER_USED = (
    f"{by('sum', _DATABASE, scoped(metrics.POOLER_CLIENTS))} / "
    f"{by('sum', _DATABASE, scoped(metrics.POOLER_LIMIT))}"
)

ALERTS = (
    Alert(
        name="PodlightConnectionsNearLimit",
        fires_when="A server's or a pooler's share of its limit exceeds $connections_ratio",
        topic="database",
        audience="platform",
        severity="critical",
        identity=_DATABASE,
        condition=f"{_USED} > $connections_ratio or {_POOLER_USED} > $connections_ratio",
        thresholds={"connections_ratio": 0.9},
        pending_period="5m",
        summary=f"The {_NAME}, or its pooler, is at {_SHARE} of its connection limit.",
        dashboard="podlight-database",
    ),
    Alert(
        name="PodlightConnectionsHeadingForLimit",
        fires_when="Over half are taken, and the trend meets the limit within "
        "$connections_horizon_seconds",
        topic="database",
        audience="platform",
        identity=_DATABASE,
        # One step up, as a large run starts, tilts the trend for half an hour: it must still rise.
        condition=f"{_USED} > 0.5 and deriv(({_USED})[10m:1m]) > 0 and "
        f"predict_linear(({_USED})[30m:1m], $connections_horizon_seconds) > 1",
        thresholds={"connections_horizon_seconds": 3600},
        pending_period="15m",
        summary=f"The {_NAME} is at {_SHARE} of its connection limit, and on course to reach it.",
        dashboard="podlight-database",
    ),
    Alert(
        name="PodlightPoolerClientsWaiting",
        fires_when="A client waits for over $pooler_wait_seconds",
        topic="database",
        audience="platform",
        identity=_DATABASE,
        condition=f"{by('max', _DATABASE, scoped(metrics.POOLER_WAIT))} > $pooler_wait_seconds",
        thresholds={"pooler_wait_seconds": 1},
        pending_period="5m",
        summary=f"Clients wait {show_value('humanizeDuration')} at the pooler of the {_NAME}.",
        dashboard="podlight-database",
    ),
    Alert(
        name="PodlightDataSourceDown",
        fires_when="A database or a pooler cannot be read",
        topic="database",
        audience="platform",
        identity=_DATABASE,
        condition=f"{by('min', _DATABASE, scoped(metrics.DATABASE_UP))} == 0",
        pending_period="5m",
        summary=f"The exporter cannot read the {_NAME}, or its pooler, "
        "so their alerts cannot fire.",
        dashboard="podlight-database",
    ),
)
