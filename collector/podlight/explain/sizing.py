"""Decides which requests and limits a task's attempts call for, and whether it should defer."""

import math

import numpy as np
from msgspec.structs import replace

from podlight.explain.advice import (
    Confidence,
    Deferral,
    NoAdvice,
    NoAdviceReason,
    Sizes,
    Sizing,
    format_cpu,
    format_memory,
    raise_limit,
    round_up_mib,
    round_up_millicores,
)
from podlight.explain.samples import SampleColumn, Samples

WEEK_SECONDS = 7 * 86400
RECENT_SECONDS = 4 * WEEK_SECONDS
"""Older samples count only for a task that runs too seldom to have enough in this time."""
_FEWEST_SAMPLES = 3
_MEDIUM_SAMPLES = 8
_REQUEST_HEADROOM = 1.2
_LIMIT_HEADROOM = 1.5
_SPREADS = 3.5
_MOST_HEADROOM = 4
_WORTHWHILE = 0.1
_LEAST_WAIT_SECONDS = 60


def size_task(
    name: tuple[str, str, str], samples: Samples, until: float, min_samples: int
) -> Sizing | NoAdvice:
    """The advice for a task as it stands at *until*, from all its samples before then."""
    install, dag_id, task_id = name
    latest = samples.latest
    samples = _choose_recent(
        samples.where(samples["operator"] == latest.operator), until, min_samples
    )
    ooms, usable = samples.where(samples["oom"]), _choose_usable(samples)
    interval = _find_interval(samples)
    is_seldom = interval * min_samples > RECENT_SECONDS
    needed = min(_FEWEST_SAMPLES, min_samples) if is_seldom else min_samples

    def decline(reason: NoAdviceReason) -> NoAdvice:
        ids = {"install": install, "dag_id": dag_id, "task_id": task_id}
        return NoAdvice(**ids, reason=reason, samples=len(usable), needed=needed)

    grace = RECENT_SECONDS if latest.oom else WEEK_SECONDS
    if until - latest.arrived_at > max(grace, 2 * interval):
        return decline("inactive")
    if len(usable) < needed and not len(ooms):
        return decline("few_samples")

    advised = current = Sizes(
        request_millicores=round(latest.request_cores * 1000),
        limit_millicores=round(latest.limit_cores * 1000),
        request_mib=round(latest.request_gib * 1024),
        limit_mib=round(latest.limit_gib * 1024),
    )
    peak = float(np.nan_to_num(_list_peaks(samples)).max())
    confidence = _rate_confidence(len(usable), min_samples)
    if len(usable) >= needed:
        advised = _fit_sizes(usable, peak, current, confidence)
    if len(ooms):
        advised = _raise_memory(advised, current, ooms, peak)

    priced = _choose_measured(samples)
    if not is_seldom:
        priced = priced.where(priced["arrived_at"] >= until - WEEK_SECONDS)
    weeks = max(len(priced) * interval / WEEK_SECONDS, 1) if is_seldom else 1
    before, after = _price(priced, current) / weeks, _price(priced, advised) / weeks
    reached = peak * 1024 * _REQUEST_HEADROOM
    # With no limit it was the node that ran out, and the kernel kills what exceeds its request.
    is_short = (
        current.limit_mib < min(advised.limit_mib, reached)
        if current.limit_mib
        else len(ooms) > 0 and current.request_mib < peak * 1024
    )
    is_unsized = not (current.request_mib and current.request_millicores)
    if advised == current or not (is_short or is_unsized or after < before * (1 - _WORTHWHILE)):
        return decline("well_sized" if len(usable) >= needed else "few_samples")
    return Sizing(
        install=install,
        dag_id=dag_id,
        task_id=task_id,
        samples=max(len(usable), len(ooms)),
        oom_kills=len(ooms),
        peak_mib=round(peak * 1024),
        current=current,
        advised=advised,
        weekly_saving=before - after,
        snippet=write_snippet(advised, latest.operator, latest.gpus),
        confidence=confidence,
    )


def _choose_measured(samples: Samples) -> Samples:
    return samples.where(~np.isnan(samples["peak_gib"] + samples["cores"]))


def _choose_usable(samples: Samples) -> Samples:
    """An attempt that failed early says little of how much the task needs."""
    measured = _choose_measured(samples)
    return measured.where(measured["succeeded"] | measured["oom"])


def _choose_recent(samples: Samples, until: float, min_samples: int) -> Samples:
    """The last four weeks, or as far back as it takes to have enough."""
    times = _choose_usable(samples)["arrived_at"]
    enough_since = times[-min_samples] if len(times) >= min_samples else -math.inf
    return samples.where(samples["arrived_at"] >= min(until - RECENT_SECONDS, enough_since))


def _find_interval(samples: Samples) -> float:
    """The mean time between a task's attempts, or 0 if it has only one."""
    times = samples["arrived_at"]
    return float(times[-1] - times[0]) / max(len(times) - 1, 1)


def _rate_confidence(count: int, min_samples: int) -> Confidence:
    return "high" if count >= min_samples else "medium" if count >= _MEDIUM_SAMPLES else "low"


def _fit_sizes(usable: Samples, peak: float, current: Sizes, confidence: Confidence) -> Sizes:
    request, limit = _size_memory(usable, peak)
    if confidence != "high":
        # A limit costs nothing, and a few attempts say little of the greatest peak.
        request = round_up_mib(peak * 1024 * _REQUEST_HEADROOM)
        limit = current.limit_mib and max(limit, current.limit_mib)
    cores = float(np.quantile(usable["cores"], 0.9))
    millicores = round_up_millicores(cores * 1000 * _REQUEST_HEADROOM)
    if usable["throttled"].mean() > 0.1:
        millicores = max(millicores, current.request_millicores)
    millicores = min(millicores, current.limit_millicores or millicores)
    return replace(current, request_millicores=millicores, request_mib=request, limit_mib=limit)


def _raise_memory(advised: Sizes, current: Sizes, ooms: Samples, peak: float) -> Sizes:
    """After an OOM kill neither figure is lowered, and the one that was exceeded is raised."""
    killed_request = round(float(ooms["request_gib"].max()) * 1024)
    request = max(advised.request_mib, current.request_mib, killed_request)
    if not current.limit_mib:
        reached = round_up_mib(peak * 1024 * _REQUEST_HEADROOM) if peak else 0
        return replace(advised, request_mib=max(request, reached), limit_mib=0)
    raised = raise_limit(round(float(ooms["limit_gib"].max()) * 1024))
    limit = max(advised.limit_mib, request, current.limit_mib, raised)
    return replace(advised, request_mib=request, limit_mib=limit)


def _list_peaks(samples: Samples) -> SampleColumn:
    """The spike that killed an attempt often fell between two samples, but it reached its limit."""
    peaks = samples["peak_gib"]
    return np.where(samples["oom"], np.fmax(peaks, samples["limit_gib"]), peaks)


def _size_memory(usable: Samples, peak: float) -> tuple[int, int]:
    """The request covers nearly all attempts. The limit allows for a long tail and for growth."""
    peaks = _list_peaks(usable)
    logs, times = np.log(peaks.astype(float)), usable["arrived_at"]
    tail = math.exp(logs.mean() + _SPREADS * logs.std())
    half = len(usable) // 2
    apart = max(times[half:].mean() - times[:half].mean(), 86400)
    weekly = (logs[half:].mean() - logs[:half].mean()) * WEEK_SECONDS / apart
    growth = math.exp(min(max(weekly, 0), math.log(2)))
    limit = min(max(peak * _LIMIT_HEADROOM, tail), peak * _MOST_HEADROOM) * growth
    usual = float(np.quantile(peaks, 0.95))
    request = usual * _REQUEST_HEADROOM
    return round_up_mib(request * 1024), round_up_mib(limit * 1024)


def _price(samples: Samples, sizes: Sizes) -> float:
    cores = np.maximum(samples["cores"], sizes.request_millicores / 1000)
    gib = np.maximum(samples["peak_gib"], sizes.request_mib / 1024)
    hourly = cores * samples["core_rate"] + gib * samples["gib_rate"]
    return float((hourly * samples["held_seconds"]).sum(dtype=float)) / 3600


def write_snippet(sizes: Sizes, operator: bool, gpus: float) -> str:
    """An argument for the task, given `from kubernetes.client import models as k8s`."""
    requests = _list_quantities(sizes.request_millicores, sizes.request_mib)
    limits = _list_quantities(sizes.limit_millicores, sizes.limit_mib)
    remark = ""
    if gpus:
        limits.append(f'"nvidia.com/gpu": "{gpus:g}"')
        remark = "  # Or your GPU's own resource name."
    resources = (
        "k8s.V1ResourceRequirements(\n"
        f"    requests={{{', '.join(requests)}}},\n"
        f"    limits={{{', '.join(limits)}}},{remark}\n"
        ")"
    )
    if operator:
        return f"container_resources={resources},"
    indented = resources.replace("\n", "\n    ")
    return (
        'executor_config={"pod_override": k8s.V1Pod(spec=k8s.V1PodSpec(containers=[\n'
        f'    k8s.V1Container(name="base", resources={indented}),\n'
        "]))},"
    )


def _list_quantities(millicores: int, mib: int) -> list[str]:
    cpu = [f'"cpu": "{format_cpu(millicores)}"'] if millicores else []
    return cpu + ([f'"memory": "{format_memory(mib)}"'] if mib else [])


def advise_deferral(name: tuple[str, str, str], week: Samples) -> Deferral | None:
    """Advice to defer, if the task still waits, and for long enough to be worth a second pod."""
    waited = week["launcher_seconds"]
    finished = waited[week["succeeded"]]
    if not len(finished) or not finished[-1] or waited.mean() < _LEAST_WAIT_SECONDS:
        return None
    return Deferral(
        install=name[0],
        dag_id=name[1],
        task_id=name[2],
        attempts=int(np.count_nonzero(waited)),
        waited_seconds=week.total("launcher_seconds"),
        weekly_saving=week.total("launcher_saving"),
    )
