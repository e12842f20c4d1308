"""The requests and limits that a task's attempts call for."""

import math

import numpy as np

from podlight.tracker.advice.samples import Column, Samples
from podlight.tracker.advice.types import Sizes, Sizing
from podlight.tracker.advice.wording import format_cpu, format_memory
from podlight.tracker.cost.pricing import HOUR

WEEK_SECONDS = 7 * 86400
_REQUEST_HEADROOM = 1.2
_LIMIT_HEADROOM = 1.5
_SPREADS = 3.5
_MOST_HEADROOM = 4
_WORTHWHILE = 0.1
_MIB_STEPS = (32, 1024)
_MILLICORE_STEPS = (50, 500)


def size_task(
    name: tuple[str, str, str], samples: Samples, since: float, min_samples: int
) -> Sizing | None:
    """The saving is on the samples after *since*. None means that there is nothing to say."""
    latest = samples.latest
    samples = samples.where(samples["operator"] == latest.operator)
    ooms = samples.where(samples["oom"])
    measured = samples.where(~np.isnan(samples["peak_gib"] + samples["cores"]))
    # An attempt that failed early says little of how much the task needs.
    whole = measured.where(measured["succeeded"] | measured["oom"])
    if len(whole) < min_samples:
        return None
    current = Sizes(
        request_millicores=round(latest.request_cores * 1000),
        limit_millicores=round(latest.limit_cores * 1000),
        request_mib=round(latest.request_gib * 1024),
        limit_mib=round(latest.limit_gib * 1024),
    )
    peak = float(_list_peaks(measured).max())
    request, limit = _size_memory(whole, peak)
    killed_at = round(float(ooms["limit_gib"].max()) * 1024) if len(ooms) else 0
    if len(ooms):
        request = max(request, current.request_mib, round(float(ooms["request_gib"].max()) * 1024))
        limit = max(
            limit, request, current.limit_mib, _round_up(killed_at * _LIMIT_HEADROOM, _MIB_STEPS)
        )
        limit = limit if current.limit_mib else 0
    millicores = _round_up(
        float(np.quantile(whole["cores"], 0.9)) * 1000 * _REQUEST_HEADROOM, _MILLICORE_STEPS
    )
    if whole["throttled"].mean() > 0.1:
        millicores = max(millicores, current.request_millicores)
    advised = Sizes(
        request_millicores=min(millicores, current.limit_millicores or millicores),
        limit_millicores=current.limit_millicores,
        request_mib=request,
        limit_mib=limit,
    )

    week = measured.where(measured["arrived_at"] >= since)
    before, after = _price(week, current), _price(week, advised)
    reached = max(peak * 1024, killed_at)
    endangered = 0 < current.limit_mib < min(limit, reached * _REQUEST_HEADROOM)
    unsized = not (current.request_mib and current.request_millicores)
    if not len(week) or not (endangered or unsized or after < before * (1 - _WORTHWHILE)):
        return None
    return Sizing(
        install=name[0],
        dag_id=name[1],
        task_id=name[2],
        samples=len(whole),
        oom_kills=len(ooms),
        peak_mib=round(peak * 1024),
        current=current,
        advised=advised,
        weekly_saving=before - after,
        snippet=write_snippet(advised, latest.operator, latest.gpus),
    )


def _list_peaks(samples: Samples) -> Column:
    """The spike that killed an attempt often fell between two samples, but it reached its limit."""
    peaks = samples["peak_gib"]
    return np.where(samples["oom"], np.maximum(peaks, samples["limit_gib"]), peaks)


def _size_memory(whole: Samples, peak: float) -> tuple[int, int]:
    """The request covers nearly all attempts. The limit allows for a long tail and for growth."""
    peaks = _list_peaks(whole)
    logs, times = np.log(peaks.astype(float)), whole["arrived_at"]
    tail = math.exp(logs.mean() + _SPREADS * logs.std())
    half = len(whole) // 2
    apart = max(times[half:].mean() - times[:half].mean(), 86400)
    weekly = (logs[half:].mean() - logs[:half].mean()) * WEEK_SECONDS / apart
    growth = math.exp(min(max(weekly, 0), math.log(2)))
    limit = min(max(peak * _LIMIT_HEADROOM, tail), peak * _MOST_HEADROOM) * growth
    usual = float(np.quantile(peaks, 0.95))
    request = usual * _REQUEST_HEADROOM
    return _round_up(request * 1024, _MIB_STEPS), _round_up(limit * 1024, _MIB_STEPS)


def _round_up(amount: float, steps: tuple[int, int]) -> int:
    fine, coarse = steps
    step = coarse if amount > 8 * coarse else fine
    return max(math.ceil(round(amount / step, 4)), 1) * step


def _price(samples: Samples, sizes: Sizes) -> float:
    cores = np.maximum(samples["cores"], sizes.request_millicores / 1000)
    gib = np.maximum(samples["peak_gib"], sizes.request_mib / 1024)
    hourly = cores * samples["core_rate"] + gib * samples["gib_rate"]
    return float((hourly * samples["held_seconds"]).sum(dtype=float)) / HOUR


def write_snippet(sizes: Sizes, operator: bool, gpus: float) -> str:
    """An argument for the task, given `from kubernetes.client import models as k8s`."""
    cpu, memory = format_cpu(sizes.request_millicores), format_memory(sizes.request_mib)
    limits = [f'"cpu": "{format_cpu(sizes.limit_millicores)}"'] if sizes.limit_millicores else []
    if sizes.limit_mib:
        limits.append(f'"memory": "{format_memory(sizes.limit_mib)}"')
    remark = ""
    if gpus:
        limits.append(f'"nvidia.com/gpu": "{gpus:g}"')
        remark = "  # Or your GPU's own resource name."
    resources = (
        "k8s.V1ResourceRequirements(\n"
        f'    requests={{"cpu": "{cpu}", "memory": "{memory}"}},\n'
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
