"""The text that `podlight explain` prints."""

from collections.abc import Iterator

from podlight.cli.attempt_views import format_cell, format_time, name_task
from podlight.explain.attempt import describe_log, describe_outcome, list_usage
from podlight.model.summary import Summary
from podlight.model.timeline import RUN_PHASES
from podlight.model.units import format_bytes, format_seconds

_BAR = 40


def explain(summary: Summary, now: float) -> Iterator[str]:
    attempt = summary.attempt
    yield format_cell(
        f"{attempt.dag_id}.{name_task(summary)}, run {attempt.run_id}, try {attempt.try_number} "
        f"(install {summary.install})"
    )
    yield ""
    retry = {True: " Airflow will retry it.", False: " No retry is left.", None: ""}
    yield format_cell(describe_outcome(summary) + retry[summary.will_retry])
    for evidence in summary.cause.evidence if summary.cause else ():
        yield f"  - {format_cell(evidence)}"
    yield from _section("Timeline", _draw_timeline(summary, now))
    yield from _section("Used", list_usage(summary))
    yield from _section("Airflow", _list_context(summary))
    yield from _section("Pods", _list_pods(summary))
    if summary.ended_at is not None or summary.log.lost:
        yield ""
        yield format_cell(describe_log(summary.log))


def _section(title: str, rows: list[tuple[str, str]]) -> Iterator[str]:
    if rows:
        yield ""
        yield title
        width = max(len(name) for name, _ in rows)
        yield from (f"  {name:<{width}}  {text}".rstrip() for name, text in rows)


def _draw_timeline(summary: Summary, now: float) -> list[tuple[str, str]]:
    """A run may have been due for months, so its phases are listed but not drawn."""
    own = [phase for phase in summary.timeline if phase.name not in RUN_PHASES]
    whole = sum(phase.seconds(now) for phase in own)
    rows = []
    for phase in summary.timeline:
        seconds, bar = phase.seconds(now), ""
        if whole and phase.name not in RUN_PHASES:
            left = min(round((phase.start - own[0].start) / whole * _BAR), _BAR - 1)
            right = round((phase.start + seconds - own[0].start) / whole * _BAR)
            bar = ("·" * left + "█" * max(right - left, 1)).ljust(_BAR, "·")
        lasting = " so far" if phase.end is None else ""
        rows.append(
            (phase.name.replace("_", " "), f"{format_seconds(seconds):>12}  {bar}{lasting}")
        )
    if own:
        rows.append(
            ("in all", f"{format_seconds(whole):>12}  from {format_time(own[0].start)} UTC")
        )
    return rows


def _list_context(summary: Summary) -> list[tuple[str, str]]:
    context = summary.context
    interval = " to ".join(map(format_time, context.data_interval or ()))
    rows = {
        "run type": context.run_type,
        "logical date": f"{format_time(context.logical_date)} UTC" if context.logical_date else "",
        "data interval": interval and f"{interval} UTC",
        "operator": context.operator,
        "queue": context.queue,
        "pool": context.pool,
        "owner": context.owner,
        "tags": ", ".join(context.tags),
        "version": context.airflow_version,
    }
    return [(name, format_cell(text)) for name, text in rows.items() if text]


def _list_pods(summary: Summary) -> list[tuple[str, str]]:
    rows = []
    for stay in summary.stays:
        pod, cpu, peak = stay.pod, stay.cpu_seconds, stay.peak_memory_bytes
        parts = [f"{pod.namespace}/{pod.name}{pod.node and f' on {pod.node}'}"]
        if len(summary.stays) > 1:
            parts += [f"CPU {format_seconds(cpu)}"] if cpu is not None else []
            parts += [f"peak {format_bytes(peak)}"] if peak is not None else []
        if pod.name:
            rows.append((str(stay.role), format_cell(", ".join(parts))))
    return rows
