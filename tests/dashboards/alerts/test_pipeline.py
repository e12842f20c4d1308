import pytest

from tests.dashboards.alerts.cases import (
    AGENTS,
    EXPORTER,
    HEALTHY,
    PAY,
    check,
    each,
    fires,
    quiet,
    series,
)

pytestmark = pytest.mark.servers
QUEUE = {**PAY, "store": "loki"}
FULL = {**QUEUE, "reason": "spool_full"}
NO_EXPORTER = dict.fromkeys(HEALTHY.keys() - AGENTS.keys(), "1x20 stale")
COST = {"consumer": "cost"}
NEVER = "_x40"
LOST = "Lines of pay will never reach loki (spool_full): about {} in 15 minutes."
LAGS = "Lines of {} have waited 15m 0s for loki."
MISSING = "Nodes of cluster prod with no agent that Prometheus can reach: {}."
NO_EXPORTER_SUMMARY = (
    "Prometheus reaches no exporter in cluster {}, so most other alerts cannot fire."
)


def on_both_nodes(name, values, labels=(), **more):
    return series(name, values, labels, node="a", **more) | series(
        name, values, labels, node="b", **more
    )


def spool(first, second):
    return (
        series("agent_spool_bytes", first, QUEUE, node="a")
        | series("agent_spool_bytes", second, node="a", store="facts")
        | series("agent_spool_bytes", first, QUEUE, node="b")
    )


FACTS_WAIT = on_both_nodes("agent_lag_seconds", 900, store="facts")

CASES = [
    fires(
        "LogLinesLost",
        "once for all nodes",
        on_both_nodes("agent_lines_lost_total", "0x35 3x4", FULL),
        LOST.format(6),
        FULL,
    ),
    fires(
        "LogLinesLost",
        "before an agent's first scrape",
        series("agent_lines_lost_total", "_x38 7x2", FULL),
        LOST.format(7),
        FULL,
    ),
    quiet("LogLinesLost", "long ago", on_both_nodes("agent_lines_lost_total", "0 3x39", FULL)),
    quiet(
        "LogLinesLost",
        "long ago, with missed scrapes",
        series("agent_lines_lost_total", "3x15 stale _x11 3x12", FULL),
    ),
    fires(
        "LogsHaveGaps",
        "just now",
        on_both_nodes("agent_gaps_total", "0x35 1x4", PAY),
        "Log files of pay were deleted before an agent read them.",
        PAY,
    ),
    quiet("LogsHaveGaps", "none", on_both_nodes("agent_gaps_total", 0, PAY)),
    fires(
        "ShippingLags",
        "once for all nodes",
        on_both_nodes("agent_lag_seconds", 900, QUEUE),
        LAGS.format("pay"),
        QUEUE,
    ),
    fires(
        "ShippingLags",
        "with its team while the exporter is down",
        on_both_nodes("agent_lag_seconds", 900, QUEUE) | NO_EXPORTER,
        LAGS.format("pay"),
        QUEUE,
    ),
    fires(
        "ShippingLags",
        "of an install that no exporter knows",
        on_both_nodes("agent_lag_seconds", 900, QUEUE, install="new"),
        LAGS.format("new"),
        QUEUE | {"install": "new"},
    ),
    quiet(
        "ShippingLags", "only facts wait", on_both_nodes("agent_lag_seconds", 1, QUEUE) | FACTS_WAIT
    ),
    fires(
        "SpoolFilling",
        "over all its queues",
        spool(50, 30),
        "The fullest spool in cluster prod is at 80%.",
    ),
    quiet("SpoolFilling", "each half full", spool(50, 1)),
    fires("AgentMissing", "on two nodes", series("exporter_nodes", 4), MISSING.format(2)),
    fires("AgentMissing", "on all", dict.fromkeys(AGENTS, NEVER), MISSING.format(2)),
    fires(
        "AgentMissing",
        "on all, with the nodes unknown",
        dict.fromkeys(HEALTHY.keys() - EXPORTER.keys(), NEVER),
        MISSING.format(1),
    ),
    quiet("AgentMissing", "on a new node", series("exporter_nodes", "2x37 3x2")),
    quiet("AgentMissing", "it is the exporter that is", NO_EXPORTER),
    fires(
        "AgentImpaired",
        "cgroups",
        on_both_nodes("agent_cgroups_readable", 0),
        "Agents of cluster prod with the problem cgroups: 2.",
        {"cause": "cgroups"},
    ),
    fires(
        "AgentImpaired",
        "disk",
        on_both_nodes("agent_problem", 1, cause="disk"),
        "Agents of cluster prod with the problem disk: 2.",
        {"cause": "disk"},
    ),
    fires(
        "AgentImpaired",
        "files",
        on_both_nodes("agent_logs", 9, state="unreadable"),
        "Agents of cluster prod with the problem unreadable: 2.",
        {"cause": "unreadable"},
    ),
    quiet(
        "AgentImpaired",
        "none",
        on_both_nodes("agent_problem", 0, cause="disk")
        | on_both_nodes("agent_logs", 9, state="followed"),
    ),
    fires("ExporterMissing", "twenty minutes", NO_EXPORTER, NO_EXPORTER_SUMMARY.format("prod")),
    fires(
        "ExporterMissing",
        "in one of two clusters",
        NO_EXPORTER | series("exporter_info", 1, cluster="test"),
        NO_EXPORTER_SUMMARY.format("prod"),
    ),
    fires(
        "ExporterMissing",
        "nothing was ever scraped",
        dict.fromkeys(HEALTHY, NEVER),
        NO_EXPORTER_SUMMARY.format(""),
        {"cluster": ""},
    ),
    quiet("ExporterMissing", "an upgrade", series("exporter_info", "1x37 stale")),
    fires(
        "ExporterImpaired",
        "a watch",
        series("exporter_watch_up", 0, resource="pods"),
        "The exporter of cluster prod has the problem kubernetes.",
        {"cause": "kubernetes"},
    ),
    fires(
        "ExporterImpaired",
        "a job",
        series("exporter_errors_total", "0+1x40", job="ledger"),
        "The exporter of cluster prod has the problem errors.",
        {"cause": "errors"},
    ),
    fires(
        "ExporterImpaired",
        "mail",
        series("outbox_oldest_seconds", 3600, channel="notices"),
        "The exporter of cluster prod has the problem outbox.",
        {"cause": "outbox"},
    ),
    quiet(
        "ExporterImpaired", "one error", series("exporter_errors_total", "0x36 1x3", job="ledger")
    ),
    fires(
        "FactsDelayed",
        "refused",
        FACTS_WAIT,
        "Facts have waited 15m 0s for the exporter of cluster prod, although it runs.",
    ),
    fires(
        "FactsDelayed",
        "accepted, and not merged by any replica",
        series("exporter_inbox_oldest_seconds", 900, instance="a")
        | series("exporter_inbox_oldest_seconds", 900, instance="b")
        | series("exporter_info", 1, instance="b"),
        "Facts have waited 15m 0s for the exporter of cluster prod, although it runs.",
    ),
    quiet("FactsDelayed", "the exporter is down", FACTS_WAIT | NO_EXPORTER),
    fires(
        "PluginMissing",
        "never there",
        series("plugin_active", 0, PAY),
        "The task pods of pay run without Podlight's plugin.",
        PAY,
    ),
    quiet("PluginMissing", "there", series("plugin_active", 1, PAY)),
    fires(
        "AgentErrors",
        "on both nodes",
        on_both_nodes("agent_errors_total", "0x35 1x4", source="log"),
        "Agents of cluster prod failed to handle a log: about 2 errors in 15 minutes.",
        {"source": "log"},
    ),
    fires(
        "ConsumerLags",
        "far behind",
        series("exporter_events", "30000-250x40", COST, state="pending"),
        "The cost consumer of cluster prod is 20k events behind.",
        COST,
    ),
    fires(
        "ConsumerLags",
        "stalled on a quiet cluster",
        series("exporter_events", 3, COST, state="pending"),
        "The cost consumer of cluster prod is 3 events behind.",
        COST,
    ),
    quiet(
        "ConsumerLags",
        "busy",
        series("exporter_events", "90 40 " * 20 + "90", COST, state="pending"),
    ),
    quiet("ConsumerLags", "idle", series("exporter_events", 0, COST, state="pending")),
    fires(
        "EventsSetAside",
        "still failing",
        series("exporter_events", 2, COST, state="set_aside"),
        "Events that the cost consumer of cluster prod keeps failing on: 2.",
        COST,
    ),
    quiet(
        "EventsSetAside", "retried", series("exporter_events", "2x30 0x9", COST, state="set_aside")
    ),
    fires(
        "MessagesRefused",
        "just now",
        series("outbox_refused_total", "0x35 1x4", channel="notices"),
        "Messages of cluster prod (notices) were refused and set aside: about 1 in 15 minutes.",
        {"channel": "notices"},
    ),
    quiet(
        "MessagesRefused", "long ago", series("outbox_refused_total", "0 1x39", channel="notices")
    ),
    fires(
        "ExporterImpaired",
        "objects that it cannot read",
        series("exporter_watch_skipped_total", "0+1x40", resource="pods"),
        "The exporter of cluster prod has the problem skipped.",
        {"cause": "skipped"},
    ),
    quiet("AgentErrors", "long ago", on_both_nodes("agent_errors_total", "0 3x39", source="log")),
    quiet(
        "LogLinesLost",
        "a first install's old lines",
        series("agent_lines_too_old_total", "_x38 7000x2", QUEUE),
    ),
]


@each(CASES)
def test_alert(case, tmp_path):
    check(case, tmp_path)
