"""What a pod's cgroup and sockets say of it."""

import msgspec

from podlight.model.facts.curves import UsageCurves


class Usage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag="usage", gc=False):
    """A pod's totals and peaks so far. None means that the figure could not be read."""

    final: bool = False
    """The pod's containers are gone, so nothing here will grow."""
    cpu_seconds: float | None = None
    cores: float | None = None
    """Over the last sampling interval."""
    peak_cores: float | None = None
    periods: int | None = None
    throttled_periods: int | None = None
    throttled_seconds: float | None = None
    memory_bytes: int | None = None
    """Anonymous memory now."""
    peak_anon_bytes: int | None = None
    """The greatest sample of anonymous memory."""
    peak_kernel_bytes: int | None = None
    """The kernel's own peak, which is exact but includes the page cache."""
    oom_kills: int | None = None
    """Processes that the kernel killed, in any of the pod's containers."""
    container_oom_kills: dict[str, int] | None = None
    """The same by container name, for those that had any. None if they cannot be told apart."""
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    network_received_bytes: int | None = None
    network_sent_bytes: int | None = None
    connections: int | None = None
    """Established connections to database ports now."""
    peak_connections: int | None = None
    curves: UsageCurves | None = None
