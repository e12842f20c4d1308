"""What an attempt ran with, and how that differs from an earlier one."""

from collections.abc import Iterator

import msgspec

from podlight.model.facts.pod import Resources
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_count

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MAX_CHARACTERS = 64
_THROTTLING_STEP = 0.2
_LEAST_BYTES = 10 << 20


class TaskEnvironment(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What can explain a change in a task. A field is empty or None where no source said.

    It is stored by position: add a field only at the end, with a default.
    """

    image: str = ""
    dag_hash: str = ""
    airflow_version: str = ""
    python_version: str = ""
    params_hash: str = ""
    conf_hash: str = ""
    node_type: str = ""
    requests: Resources | None = None
    limits: Resources | None = None
    throttled_ratio: float | None = None
    disk_read_bytes: int | None = None
    network_received_bytes: int | None = None
    instances: int = 0
    """How many instances of a mapped task the run is known to have."""


class Difference(msgspec.Struct, frozen=True, gc=False):
    """One thing that changed. The values are empty for params and conf, which are never kept."""

    name: str
    before: str = ""
    after: str = ""


def read_environment(summary: Summary) -> TaskEnvironment:
    context, used = summary.context, summary.used
    own_pod = any(one.role != "shared" for one in summary.intervals)
    labels = summary.intervals[-1].node_labels if summary.intervals else {}
    texts = (
        summary.image_digest,
        context.dag_hash,
        context.airflow_version,
        context.python_version,
        context.params_hash,
        context.conf_hash,
        labels.get(_INSTANCE_TYPE, ""),
    )
    image, dag, airflow, python, params, conf, node = (text[:_MAX_CHARACTERS] for text in texts)
    throttled = used.throttled_ratio
    if throttled is None and used.peak_kernel_bytes and summary.limits.cores is None:
        throttled = 0
    return TaskEnvironment(
        image=image,
        dag_hash=dag,
        airflow_version=airflow,
        python_version=python,
        params_hash=params,
        conf_hash=conf,
        node_type=node,
        requests=summary.requests if own_pod else None,
        limits=summary.limits if own_pod else None,
        throttled_ratio=throttled,
        disk_read_bytes=used.disk_read_bytes,
        network_received_bytes=used.network_received_bytes,
        instances=summary.attempt.map_index + 1,
    )


def list_differences(old: TaskEnvironment, new: TaskEnvironment) -> list[Difference]:
    """Return what is known of both and differs. A measured figure must differ by much."""
    return [*_compare_settings(old, new), *_compare_figures(old, new)]


def _compare_settings(old: TaskEnvironment, new: TaskEnvironment) -> Iterator[Difference]:
    for name, before, after in (
        ("image", old.image, new.image),
        ("DAG file", old.dag_hash, new.dag_hash),
        ("Airflow version", old.airflow_version, new.airflow_version),
        ("Python version", old.python_version, new.python_version),
        ("requests", _describe_size(old.requests), _describe_size(new.requests)),
        ("limits", _describe_size(old.limits), _describe_size(new.limits)),
        ("node type", old.node_type, new.node_type),
    ):
        if before and after and before != after:
            yield Difference(name, before, after)
    for name, before, after in (
        ("params", old.params_hash, new.params_hash),
        ("conf", old.conf_hash, new.conf_hash),
    ):
        # Each begins with the id of its key, and those of two keys cannot be compared.
        if before != after and before.partition(":")[0] == after.partition(":")[0]:
            yield Difference(name)


def _compare_figures(old: TaskEnvironment, new: TaskEnvironment) -> Iterator[Difference]:
    if old.instances and new.instances and old.instances != new.instances:
        yield Difference("mapped instances", f"{old.instances:,}", f"{new.instances:,}")
    was, now = old.throttled_ratio, new.throttled_ratio
    if was is not None and now is not None and abs(now - was) >= _THROTTLING_STEP:
        yield Difference("CPU throttling", f"{was:.0%}", f"{now:.0%}")
    for name, before, after in (
        ("bytes read from disk", old.disk_read_bytes, new.disk_read_bytes),
        ("bytes received", old.network_received_bytes, new.network_received_bytes),
    ):
        if before is not None and after is not None:
            small, large = sorted((before, after))
            if large >= max(small * 1.5, small + _LEAST_BYTES):
                yield Difference(name, format_bytes(before), format_bytes(after))


def _describe_size(size: Resources | None) -> str:
    if size is None:
        return ""
    parts = (
        size.cores and format_count(size.cores, "core"),
        size.memory_bytes and format_bytes(size.memory_bytes),
        size.gpus and format_count(size.gpus, "GPU"),
    )
    return " and ".join(part for part in parts if isinstance(part, str)) or "none"
