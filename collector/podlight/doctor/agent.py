"""Checks what an agent needs: its node's logs, cgroups and `/proc`, the stores and the exporter."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from podlight.agent.files.discovery import walk
from podlight.agent.lines.redaction import Redactor
from podlight.agent.ship.exporter_link import FactsCodec, FactsWriter
from podlight.agent.usage.cgroups import Cgroups
from podlight.agent.usage.sockets import Sockets
from podlight.agent.usage.watch import CgroupWatch
from podlight.config.agent import Agent
from podlight.config.sampling import Sampling
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, passed, run_check, warned
from podlight.doctor.health import (
    CHECK,
    check_running,
    diagnose_agent,
    find_addresses,
    read_series,
    sum_series,
)
from podlight.doctor.kubernetes import check_collection, check_watch, list_pods
from podlight.doctor.writing import check_folder, check_stores
from podlight.model.errors import PodlightError
from podlight.model.metrics.exporter import NODES
from podlight.model.units import format_count
from podlight.stores.writing import Accepted, Retry

_LINK_REMEDIES = {
    "credentials": "The exporter must know this agent: see exporter.agent_accounts and "
    "exporter.agent_audience, or give both the same token file.",
    "server_error": "Run `podlight doctor` in the exporter's pod.",
}
_MOUNT_LOGS = "Mount the kubelet's pod logs at agent.logs_dir (the chart's agent.hostPaths.logs)."
_INOTIFY = "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances on the node."


def check_agent(settings: Settings, host: str, write: bool) -> Iterator[Finding]:
    agent = settings.agent
    yield check_logs(settings)
    yield check_folder("state", Path(settings.state_dir) / "agent")
    if agent.redact:
        remedy = "Correct that pattern: the agent does not start otherwise."
        yield run_check("redact", lambda: _compile_patterns(agent), remedy)
    yield from check_sampling(agent.sampling)
    if api := settings.kubernetes:
        node = agent.node or socket.gethostname()
        yield check_watch(api, "pods", node)
        with suppress(PodlightError):  # The check above has said why pods cannot be listed.
            yield from check_collection(settings, list_pods(api, node))
    yield from check_stores(settings, write)
    yield (link := _check_link(agent))
    yield from check_running("agent", agent.listen, host, diagnose_agent)
    if host and link.status == "ok":
        with suppress(PodlightError):  # The checks above have said what does not answer.
            yield from _count_agents(agent, host)


def _compile_patterns(agent: Agent) -> str:
    Redactor(agent.redact)
    return f"{format_count(len(agent.redact), 'pattern')} can be used"


def _check_link(agent: Agent) -> Finding:
    """Send no facts, with the agent's own token."""
    if not agent.exporter_url:
        detail = "none is set, so there are no attempts, task metrics or closing lines"
        return warned("exporter", detail, "Set agent.exporter_url.")
    outcome = FactsWriter(agent).send(FactsCodec().encode([]), 0)
    if isinstance(outcome, Accepted):
        return passed("exporter", "it takes this agent's facts")
    reason = outcome.reason if isinstance(outcome, Retry) else ""
    usual = "Check agent.exporter_url and agent.exporter_token_file, and that the exporter runs."
    return failed("exporter", outcome.problem, _LINK_REMEDIES.get(reason, usual))


def _count_agents(agent: Agent, host: str) -> Iterator[Finding]:
    agents = len(find_addresses(agent.listen, host))
    nodes = int(sum_series(read_series(agent.exporter_url), NODES))
    if agents < nodes:
        yield warned(
            CHECK,
            f"{format_count(nodes, 'node')} could run an agent, "
            f"but {host} has {format_count(agents, 'agent')}",
            "A task on a node without one leaves no log: see the agent's nodeSelector and "
            "tolerations.",
        )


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
            if not isinstance(error, FileNotFoundError):  # Its pod was just deleted.
                errors.append(error)
    if errors:
        first, others = errors[0], f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        remedy = (
            _advise_access(first.filename) if isinstance(first, PermissionError) else _MOUNT_LOGS
        )
        return failed("logs", f"cannot read {first.filename}: {first.strerror}{others}", remedy)
    if logs:
        return passed("logs", f"{format_count(len(logs), 'container log')} in {root} can be read")
    if any(walk(root, (), bool)):
        remedy = "If Airflow's pods do run here, add their install to `only_installs`."
        return warned("logs", "no pod on this node is in a collected namespace", remedy)
    return warned("logs", f"{root} holds no pod's log", _MOUNT_LOGS)


def _advise_access(path: str) -> str:
    with suppress(OSError):
        if os.stat(path).st_mode == stat.S_IFREG | 0o600:
            return (
                "Its mode is 0600, as CRI-O's conmon makes logs before 2.1.13. Upgrade conmon, or "
                "run the agent as user 0 (docs/install.md#cri-o)."
            )
    return "Run the agent in the group of those files (root's), and let SELinux allow it."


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
