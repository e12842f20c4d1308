"""Checks what an agent needs of its node: the logs, the cgroups and `/proc`."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from podlight.agent.files.discovery import walk
from podlight.agent.usage.cgroups import Cgroups
from podlight.agent.usage.sockets import Sockets
from podlight.agent.usage.watch import CgroupWatch
from podlight.config.sampling import Sampling
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, passed, warned
from podlight.model.units import format_count

_MOUNT_LOGS = "Mount the kubelet's pod logs at agent.logs_dir (the chart's agent.hostPaths.logs)."
_PERMIT = "Run the agent in the group of those files (root's), and let SELinux allow it."
_INOTIFY = "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances on the node."


def check_logs(settings: Settings) -> Finding:
    """Open every log, and every folder on the way to one, that the agent would."""
    root = Path(settings.agent.logs_dir)
    errors: list[OSError] = []

    def enter(parts: tuple[str, ...]) -> None:
        try:
            os.listdir(root.joinpath(*parts))
        except OSError as error:
            if not parts or isinstance(error, PermissionError):
                errors.append(error)

    logs = set(walk(root, (), lambda namespace: bool(settings.find_install(namespace)), enter))
    for log in logs:
        file = log.folder(root) / f"{log.restart}.log"
        try:
            file.open("rb").close()
        except OSError as error:
            if file.is_symlink() and not file.exists():
                detail = f"{file} links to {file.readlink()}, which is not here"
                return failed("logs", detail, "Use containerd or CRI-O, which write CRI logs.")
            if not isinstance(error, FileNotFoundError):  # Its pod has just gone.
                errors.append(error)
    if errors:
        first, others = errors[0], f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        remedy = _PERMIT if isinstance(first, PermissionError) else _MOUNT_LOGS
        return failed("logs", f"cannot read {first.filename}: {first.strerror}{others}", remedy)
    if logs:
        return passed("logs", f"{format_count(len(logs), 'container log')} in {root} can be read")
    if any(walk(root, (), bool)):
        remedy = "If Airflow's pods do run here, add their namespace to `installs`."
        return warned("logs", "no pod on this node is in an install's namespace", remedy)
    return warned("logs", f"{root} holds no pod's log", _MOUNT_LOGS)


def check_sampling(settings: Sampling) -> Iterator[Finding]:
    if not settings.enabled:
        yield passed("cgroups", "sampling is off, so only the plugin reports usage")
        return
    yield _check_cgroups(settings)
    if Sockets(settings.proc_dir, ()).is_readable():
        yield passed("sockets", f"the processes in {settings.proc_dir} can be seen")
    else:
        yield failed(
            "sockets",
            f"cannot read {settings.proc_dir}/1/net, so pods' traffic and connections are unknown",
            "Mount the node's /proc at agent.sampling.proc_dir, without hidepid.",
        )


def _check_cgroups(settings: Sampling) -> Finding:
    cgroups = Cgroups(settings.cgroup_dir, settings.proc_dir)
    try:
        with closing(CgroupWatch(cgroups)) as watch:
            list(watch.scan())
    except OSError as error:
        return failed("cgroups", f"cannot use inotify: {error.strerror}", _INOTIFY)
    remedy = "Mount the node's /sys/fs/cgroup, with every controller, at agent.sampling.cgroup_dir."
    if not watch.pods:
        return failed("cgroups", f"{settings.cgroup_dir} holds no pod's cgroup", remedy)
    readings = (cgroups.read(pod.group, pod.containers) for pod in watch.pods.values())
    if all(None in (one.cpu_seconds, one.anon_bytes) for one in readings):
        return failed("cgroups", f"cannot read CPU and memory in {settings.cgroup_dir}", remedy)
    if not watch.is_complete:
        return failed("cgroups", "cannot watch every pod's cgroup", _INOTIFY)
    return passed("cgroups", f"the usage of {format_count(len(watch.pods), 'pod')} can be read")
