"""Defines the alerts on Podlight itself. None is per node: a store's outage hits them all."""

from podlight.model.metrics import Metric, agent, attempts, exporter, usage
from podlight_dashboards.alerts import INSTALL, Alert, by, label, scoped, show_value

_CLUSTER = ("cluster",)
_QUEUE = (*INSTALL, "store")
_NAME = f"cluster {label('cluster')}"
_DURATION = show_value("humanizeDuration")
_STORES, _FACTS = 'store!="facts"', 'store="facts"'


def _count(identity: tuple[str, ...], metric: Metric, *matchers: str) -> str:
    """A counter may grow before its first scrape, which `increase()` cannot see."""
    now = scoped(metric, *matchers)
    new = f"{now} unless last_over_time({now}[1h] offset 15m)"
    return f"round({by('sum', identity, f'({new}) or increase({now}[15m])')})"


def _name_cause(cause: str, expression: str) -> str:
    return f'label_replace({expression}, "cause", "{cause}", "", "")'


_EXPORTERS = by("count", _CLUSTER, scoped(exporter.INFO))
_AGENTS = by("count", _CLUSTER, scoped(agent.SPOOL_LIMIT))
_NODES = by("max", _CLUSTER, scoped(exporter.NODES))
_ONCE_SEEN = by("group", _CLUSTER, f"last_over_time({scoped(exporter.INFO)}[1h])")
_FULLEST = by(
    "max",
    _CLUSTER,
    f"sum without (install, store) ({scoped(agent.SPOOL)}) / {scoped(agent.SPOOL_LIMIT)}",
)
_AGENT_PROBLEMS = " or ".join(
    (
        f"{scoped(agent.PROBLEMS)} > 0",
        _name_cause("cgroups", f"{scoped(usage.CGROUPS_READABLE)} == 0"),
        _name_cause("unreadable", scoped(agent.LOGS, 'state="unreadable"') + " > 0"),
    )
)
_EXPORTER_PROBLEMS = " or ".join(
    (
        _name_cause("kubernetes", f"{scoped(exporter.WATCH_UP)} == 0"),
        _name_cause("outbox", f"{scoped(exporter.OUTBOX_AGE)} > 900"),
        _name_cause("skipped", f"increase({scoped(exporter.SKIPPED_OBJECTS)}[5m]) > 0"),
        _name_cause("errors", f"increase({scoped(exporter.ERRORS)}[5m]) > 0"),
    )
)
_FACTS_LAG = f"{scoped(agent.LAG, _FACTS)} or {scoped(exporter.INBOX_AGE)}"
_CONSUMER = (*_CLUSTER, "consumer")
_PENDING = scoped(exporter.EVENTS, 'state="pending"')
# On a quiet cluster, a consumer that hangs would take days to reach any threshold.
_STALLED = f"{_PENDING} and min_over_time({_PENDING}[10m]) > 0 and resets({_PENDING}[10m]) == 0"

ALERTS = (
    Alert(
        name="PodlightLogLinesLost",
        fires_when="Lines lost in 15 minutes exceed $lost_lines",
        topic="logs",
        audience="platform",
        severity="critical",
        identity=(*_QUEUE, "reason"),
        condition=f"{_count((*_QUEUE, 'reason'), agent.LINES_LOST, _STORES)} > $lost_lines",
        thresholds={"lost_lines": 0},
        summary=f"Lines of {label('install')} will never reach {label('store')} "
        f"({label('reason')}): about {show_value()} in 15 minutes.",
        dashboard="podlight-pipeline",
        install_source=agent.LINES_LOST,
    ),
    Alert(
        name="PodlightLogsHaveGaps",
        fires_when="Gaps of unknown size in 15 minutes exceed $log_gaps",
        topic="logs",
        audience="platform",
        identity=INSTALL,
        condition=f"{_count(INSTALL, agent.GAPS)} > $log_gaps",
        thresholds={"log_gaps": 0},
        summary=f"Log files of {label('install')} were deleted before an agent read them.",
        dashboard="podlight-pipeline",
        install_source=agent.GAPS,
    ),
    Alert(
        name="PodlightShippingLags",
        fires_when="A line waits for its store for over $lag_seconds",
        topic="logs",
        audience="platform",
        severity="critical",
        identity=_QUEUE,
        condition=f"{by('max', _QUEUE, scoped(agent.LAG, _STORES))} > $lag_seconds",
        thresholds={"lag_seconds": 300},
        pending_period="5m",
        summary=f"Lines of {label('install')} have waited {_DURATION} for {label('store')}.",
        dashboard="podlight-pipeline",
        install_source=agent.LAG,
    ),
    Alert(
        name="PodlightSpoolFilling",
        fires_when="The fullest spool's share exceeds $spool_ratio",
        topic="logs",
        audience="platform",
        identity=_CLUSTER,
        condition=f"{_FULLEST} > $spool_ratio",
        thresholds={"spool_ratio": 0.7},
        pending_period="2m",
        summary=f"The fullest spool in {_NAME} is at {show_value('humanizePercentage')}.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightAgentMissing",
        fires_when="Nodes without an agent exceed $missing_agents",
        topic="podlight",
        audience="platform",
        severity="critical",
        identity=_CLUSTER,
        condition=f"({_NODES} or {_EXPORTERS} ^ 0) - ({_AGENTS} or 0 * {_EXPORTERS}) "
        "> $missing_agents",
        thresholds={"missing_agents": 0},
        pending_period="15m",
        summary=f"Nodes of {_NAME} with no agent that Prometheus can reach: {show_value()}.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightAgentImpaired",
        fires_when="Agents work around a problem",
        topic="podlight",
        audience="platform",
        identity=(*_CLUSTER, "cause"),
        condition=by("count", (*_CLUSTER, "cause"), _AGENT_PROBLEMS),
        pending_period="15m",
        summary=f"Agents of {_NAME} with the problem {label('cause')}: {show_value()}.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightExporterMissing",
        fires_when="No exporter is scraped",
        topic="podlight",
        audience="platform",
        severity="critical",
        identity=_CLUSTER,
        condition=f"(({_AGENTS} or {_ONCE_SEEN}) unless {_EXPORTERS}) "
        f"or on () absent({scoped(exporter.INFO)})",
        pending_period="10m",
        summary=f"Prometheus reaches no exporter in {_NAME}, so most other alerts cannot fire.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightExporterImpaired",
        fires_when="A watch, a job or the outbox keeps failing",
        topic="podlight",
        audience="platform",
        identity=(*_CLUSTER, "cause"),
        condition=by("count", (*_CLUSTER, "cause"), _EXPORTER_PROBLEMS),
        pending_period="15m",
        summary=f"The exporter of {_NAME} has the problem {label('cause')}.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightFactsDelayed",
        fires_when="Facts wait for a running exporter for over $facts_lag_seconds",
        topic="podlight",
        audience="platform",
        identity=_CLUSTER,
        condition=f"{by('max', _CLUSTER, _FACTS_LAG)} > $facts_lag_seconds and {_EXPORTERS}",
        thresholds={"facts_lag_seconds": 300},
        pending_period="5m",
        summary=f"Facts have waited {_DURATION} for the exporter of {_NAME}, although it runs.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightPluginMissing",
        fires_when="The last task pod ran without the plugin",
        topic="podlight",
        audience="team",
        identity=INSTALL,
        condition=f"{by('max', INSTALL, scoped(attempts.PLUGIN_ACTIVE))} == 0",
        pending_period="15m",
        summary=f"The task pods of {label('install')} run without Podlight's plugin.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightAgentErrors",
        fires_when="An agent had an unexpected error in the last 15 minutes",
        topic="podlight",
        audience="platform",
        identity=(*_CLUSTER, "source"),
        condition=f"{_count((*_CLUSTER, 'source'), agent.ERRORS)} > 0",
        summary=f"Agents of {_NAME} failed to handle a {label('source')}: "
        f"about {show_value()} errors in 15 minutes.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightConsumerLags",
        fires_when="The events that wait for one of the exporter's consumers exceed "
        "$pending_events, or their number never falls",
        topic="podlight",
        audience="platform",
        identity=_CONSUMER,
        condition=by("max", _CONSUMER, f"{_PENDING} > $pending_events or {_STALLED}"),
        thresholds={"pending_events": 10_000},
        pending_period="15m",
        summary=f"The {label('consumer')} consumer of {_NAME} is {show_value()} events behind.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightEventsSetAside",
        fires_when="A consumer keeps failing on some attempts",
        topic="podlight",
        audience="platform",
        identity=_CONSUMER,
        condition=by("max", _CONSUMER, scoped(exporter.EVENTS, 'state="set_aside"')) + " > 0",
        pending_period="15m",
        summary=f"Events that the {label('consumer')} consumer of {_NAME} keeps failing on: "
        f"{show_value()}.",
        dashboard="podlight-pipeline",
    ),
    Alert(
        name="PodlightMessagesRefused",
        fires_when="A destination refused a notice or closing lines in the last 15 minutes",
        topic="podlight",
        audience="platform",
        identity=(*_CLUSTER, "channel"),
        condition=f"{_count((*_CLUSTER, 'channel'), exporter.OUTBOX_REFUSED)} > 0",
        summary=f"Messages of {_NAME} ({label('channel')}) were refused and set aside: "
        f"about {show_value()} in 15 minutes.",
        dashboard="podlight-pipeline",
    ),
)
