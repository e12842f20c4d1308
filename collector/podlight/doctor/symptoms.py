"""What is wrong with a running agent or exporter, going by its own metrics.

No text holds a figure, so that agents with the same trouble give the same finding. A counter tells
of something that may be over, so it gives a warning at most.
"""

from collections.abc import Iterator

from podlight.doctor.findings import Finding, failed, warned
from podlight.model.metrics import Metric, agent, exporter, usage

CHECK = "running"
Series = dict[str, list[tuple[dict[str, str], float]]]
"""The labels and the value of each series, by its metric's name."""

_LATE_SECONDS = 120
_SEE_LOG = "Its log (`kubectl logs`) has the cause."
_PROBLEMS = {
    "kubernetes": failed(CHECK, "cannot watch its node's pods", _SEE_LOG),
    "disk": failed(CHECK, "cannot write its spool", "Make room on the node's disk."),
    "inotify": warned(
        CHECK, "is out of inotify watches", "Raise fs.inotify.max_user_watches on the node."
    ),
}
_LOSSES = {
    "spool_full": "Mend the store sooner, or raise agent.spool_mib.",
    "refused": "Its log has the store's reason. See to the store's limits, and max_line_bytes.",
    "damaged": "See to the node's disk.",
}


def judge_agent(series: Series) -> Iterator[Finding]:
    for labels in _above(series, agent.PROBLEMS):
        cause = labels["cause"]
        yield _PROBLEMS.get(cause, warned(CHECK, f"has trouble with {cause}", _SEE_LOG))
    if _above(series, agent.LOGS, state="unreadable"):
        yield failed(CHECK, "cannot read some logs", "Run `podlight doctor` in that pod.")
    if _at_zero(series, usage.CGROUPS_READABLE):
        yield failed(CHECK, "cannot read pods' cgroups", "Run `podlight doctor` in that pod.")
    for lane in _above(series, agent.LAG, _LATE_SECONDS):
        install, store = lane["install"], lane["store"]
        errors = _above(series, agent.SEND_ERRORS, install=install, store=store)
        why = f" ({', '.join(sorted(one['reason'] for one in errors))})" if errors else ""
        late = "facts for the exporter" if store == "facts" else f"lines of {install} for {store}"
        yield failed(CHECK, f"has held {late} for over two minutes{why}", _SEE_LOG)
    for lane in _above(series, agent.LINES_LOST):
        detail = "has lost lines of {install} for {store} since it started ({reason})"
        yield warned(CHECK, detail.format_map(lane), _LOSSES.get(lane["reason"], _SEE_LOG))
    for labels in _above(series, agent.LINES_WITHHELD, reason="unmasked"):
        yield warned(
            CHECK,
            f"has withheld lines of {labels['install']} that may hold secrets",
            "Add the plugin to that Airflow's image. For the consoles that it cannot mask, "
            "there is ship_unmasked.",
        )


def judge_exporter(series: Series) -> Iterator[Finding]:
    for labels in _at_zero(series, exporter.WATCH_UP):
        yield failed(CHECK, f"cannot watch {labels['resource']}", _SEE_LOG)
    for labels in _above(series, exporter.OUTBOX_AGE, _LATE_SECONDS):
        yield failed(CHECK, f"has held {labels['channel']} for over two minutes", _SEE_LOG)
    for labels in _above(series, exporter.ERRORS):
        yield warned(CHECK, f"has had errors in `{labels['job']}` since it started", _SEE_LOG)
    if _above(series, exporter.REFUSED, route="facts"):
        remedy = "Compare exporter.agent_accounts with the agents' service account."
        yield warned(CHECK, "has refused facts for their credentials since it started", remedy)
    if _above(series, exporter.FACTS, outcome="too_new"):
        yield warned(CHECK, "has been sent facts of a newer Podlight", "Upgrade the exporter.")
    if _above(series, exporter.FACTS, outcome="foreign"):
        remedy = "Give the agents and the exporter the same `installs`."
        yield warned(CHECK, "has dropped facts of an install that it does not know", remedy)
    if _above(series, exporter.LEDGER_SIZE, 0.9 * add_up(series, exporter.LEDGER_LIMIT)):
        remedy = "Raise exporter.ledger_mib, and its volume, or lower exporter.retention_days."
        yield warned(CHECK, "has a nearly full ledger, so old attempts go early", remedy)


def add_up(series: Series, metric: Metric) -> float:
    return sum(value for _, value in series.get(metric.name, ()))


def _above(series: Series, metric: Metric, most: float = 0, **wanted: str) -> list[dict[str, str]]:
    return [
        labels
        for labels, value in series.get(metric.name, ())
        if value > most and wanted.items() <= labels.items()
    ]


def _at_zero(series: Series, metric: Metric) -> list[dict[str, str]]:
    return [labels for labels, value in series.get(metric.name, ()) if not value]
