"""Turns a snapshot into samples: the counters, what runs now, and each task's latest run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from podlight.config.settings import Settings
from podlight.explain.links import strip_login
from podlight.exporter.metrics.counts import list_figures, name_run, name_task, raise_figures
from podlight.exporter.metrics.snapshot import Snapshot
from podlight.ledger.counters import Counters, SeriesGroup, SeriesKey
from podlight.model.metrics import Sample, Table
from podlight.model.metrics import attempts as metrics
from podlight.model.metrics.exporter import HELD, HELD_LIMIT, NOT_HELD
from podlight.model.record import PodRecord
from podlight.model.states import OPEN_STATES
from podlight.model.summary import Summary


def sample_snapshot(snapshot: Snapshot, settings: Settings, now: float) -> Iterator[Sample | Table]:
    counters = snapshot.counters
    installs = {
        *filter(snapshot.owned.has, settings.installs),
        *(key[0] for key in counters.groups),
    }
    yield counters.tabulate()
    yield from _sample_installs(settings, counters, installs)
    yield from _sample_attempts(snapshot.list_attempts(), counters, installs, now)
    yield from _sample_pods(snapshot.pods.by_key.values(), installs, now)
    yield HELD_LIMIT, (), settings.exporter.max_open
    for kind, records in (("attempts", snapshot.attempts), ("pods", snapshot.pods)):
        yield HELD, (kind,), len(records.by_key)
        yield NOT_HELD, (kind,), records.left_out


def _sample_installs(settings: Settings, counters: Counters, names: set[str]) -> Iterator[Sample]:
    for name in sorted(names):
        install = settings.resolve_install(name)
        splunk, loki = install.splunk, install.loki
        labels = (
            name,
            install.team,
            strip_login(install.airflow_url),
            ",".join(install.stores()),
            splunk.index if splunk else "",
            strip_login(splunk.web_url) if splunk else "",
            loki.grafana_datasource if loki else "",
        )
        yield metrics.INSTALL_INFO, labels, 1
        yield metrics.TRACKED_TASKS, (name,), counters.sizes[name, 3]
        yield metrics.TRACKED_TASKS_LIMIT, (name,), settings.exporter.max_tasks


def _sample_attempts(
    attempts: Iterable[Summary], counters: Counters, installs: set[str], now: float
) -> Iterator[Sample | Table]:
    """*attempts* are the open ones."""
    states = Counter({(install, state): 0 for install in installs for state in OPEN_STATES})
    blocked: Counter[tuple[str, str]] = Counter()
    running: defaultdict[SeriesKey, list[Summary]] = defaultdict(list)
    for summary in attempts:
        states[summary.install, summary.state] += 1
        if summary.cause:
            blocked[summary.install, summary.cause.kind] += 1
        if summary.state == "running":
            running[counters.find_key(name_task(summary))].append(summary)
    yield from ((metrics.OPEN, labels, count) for labels, count in states.items())
    yield from ((metrics.BLOCKED, labels, count) for labels, count in blocked.items())
    yield Table(counters.metrics, _list_task_gauges(running, counters, now))


def _list_task_gauges(
    running: Mapping[SeriesKey, list[Summary]], counters: Counters, now: float
) -> Iterator[tuple[SeriesKey, dict[tuple[str, ...], float]]]:
    columns = {name: (name,) for name in counters.metrics}
    # The group of `__other__` may be missing.
    for key, group in (dict.fromkeys(running, SeriesGroup(now)) | counters.groups).items():
        figures = group.gauges
        if summaries := running.get(key):
            figures = figures | _measure_running(summaries, group, now)
        yield key, {columns[name]: one for name, one in figures.items() if name in columns}


def _measure_running(summaries: list[Summary], group: SeriesGroup, now: float) -> dict[str, float]:
    live, oldest, same_run = list_figures(summaries[0]), now, False
    for summary in summaries[1:]:
        raise_figures(live, list_figures(summary))
    for summary in summaries:
        oldest = min(oldest, summary.started_at or now)
        same_run |= name_run(summary) == group.run
    if same_run:
        raise_figures(live, group.gauges)
    live[metrics.TASK_RUNNING.name] = len(summaries)
    live[metrics.TASK_RUNNING_FOR.name] = round(now - oldest, 3)
    return live


def _sample_pods(pods: Iterable[PodRecord], installs: set[str], now: float) -> Iterator[Sample]:
    """*pods* are those that have not ended."""
    phases = Counter(
        {(one, "task", phase): 0 for one in installs for phase in ("Pending", "Running")}
    )
    oldest = dict.fromkeys(installs, now)
    totals = {(install, "task"): [0.0] * 5 for install in installs}
    for pod in pods:
        if not (state := pod.state) or pod.foreign:
            continue
        pending = state.phase == "Pending"
        phases[pod.install, state.component, "Pending" if pending else "Running"] += 1
        if pending and state.component == "task":
            oldest[pod.install] = min(oldest.get(pod.install, now), pod.created_at)
        total = totals.setdefault((pod.install, state.component), [0.0] * 5)
        if (usage := pod.usage) and not usage.final:
            total[0] += usage.cores or 0
            total[1] += usage.memory_bytes or 0
            total[2] += usage.connections or 0
        if pod.ref.node:
            total[3] += state.reserved.cores or 0
            total[4] += state.reserved.memory_bytes or 0
    yield from ((metrics.PODS, labels, count) for labels, count in phases.items())
    yield from ((metrics.OLDEST_PENDING, (one,), round(now - at, 3)) for one, at in oldest.items())
    families = (
        metrics.PODS_CPU,
        metrics.PODS_MEMORY,
        metrics.PODS_CONNECTIONS,
        metrics.PODS_CPU_REQUESTED,
        metrics.PODS_MEMORY_REQUESTED,
    )
    for labels, total in totals.items():
        yield from (
            (one, labels, round(sum_, 6)) for one, sum_ in zip(families, total, strict=True)
        )
