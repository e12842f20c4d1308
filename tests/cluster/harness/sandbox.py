"""The cluster seen from outside: its cgroups and namespaces, made, entered and removed."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cluster.harness.layout import BIN, KUBECONFIG, REPO, RUN
from tests.support.waiting import wait_for

_NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
_CGROUPS = RUN / "cgroups"


def _environment():
    # A proxy that is set for downloads has no business with the cluster's addresses.
    kept = {name: value for name, value in os.environ.items() if "PROXY" not in name.upper()}
    return kept | {
        "PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin",
        "KUBECONFIG": str(KUBECONFIG),
        "KUBECACHEDIR": str(RUN / "cache/kubectl"),
        "HELM_CACHE_HOME": str(RUN / "cache/helm"),
        "TMPDIR": str(RUN / "tmp"),
    }


def _make_cgroups():
    """One beneath our own in each hierarchy. The kubelet will take them for the roots."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" not in own:
        sys.exit("the test cluster needs a machine with cgroup v1 or the hybrid layout")
    groups = [
        Path("/sys/fs/cgroup", name.removeprefix("name=") or "unified")
        / path.lstrip("/")
        / f"podlight-{os.getpid()}"
        for name, path in own.items()
    ]
    groups = [group for group in groups if group.parent.is_dir()]
    _CGROUPS.write_text("\n".join(map(str, groups)))
    for group in groups:
        group.mkdir()
        if (group / "cpuset.cpus").exists():
            for name in ("cpuset.cpus", "cpuset.mems"):
                (group / name).write_text((group.parent / name).read_text())
        if (group / "cpu.shares").exists():
            # By default the whole cluster would weigh as much as any one process beside it.
            (group / "cpu.shares").write_text("4096")


def _join_cgroups():
    for group in _groups():
        (group / "cgroup.procs").write_text("0")


def start(outlive):
    """Start the node. Unless it is to *outlive* us, it dies with us, even by SIGKILL."""
    for name in ("log", "tmp"):
        (RUN / name).mkdir(parents=True)
    _make_cgroups()
    command = [] if outlive else ["setpriv", "--pdeathsig=KILL"]
    command += ["unshare", *_NAMESPACES, "--kill-child", "--mount-proc"]
    command += ["--propagation=private", BIN / "catatonit", "--"]
    with (RUN / "log/node.log").open("w") as log:
        launcher = subprocess.Popen(
            [*command, sys.executable, "-m", "tests.cluster.harness.node"],
            cwd=REPO,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=_join_cgroups,
        )
    wait_for(lambda: first_process() or launcher.poll() is not None, "the namespaces")


def _groups():
    listed = _CGROUPS.read_text().splitlines() if _CGROUPS.exists() else []
    return [group for group in map(Path, listed) if group.exists()]


def first_process():
    """The cluster's process 1, or None. It is found by cgroup, as a saved id could be reused."""
    for group in _groups()[:1]:
        for pid in (group / "cgroup.procs").read_text().split():
            with suppress(psutil.Error):
                if (process := psutil.Process(int(pid))).name() == "catatonit":
                    return process
    return None


def wait_until_ready():
    wait_for(lambda: (RUN / "ready").exists() or not first_process(), "the cluster", seconds=600)
    if not first_process():
        for log in sorted((RUN / "log").iterdir(), key=lambda log: log.name == "node.log"):
            print(f"--- {log.name}", *log.read_text().splitlines()[-15:], sep="\n")
        sys.exit("the test cluster did not start")


def enter(command, **options):
    """Run a command on the node, where pods, Services and the API can be reached."""
    if not (process := first_process()):
        sys.exit("no test cluster is running: `make cluster-up` starts one")
    nsenter = ["nsenter", f"--target={process.pid}", *_NAMESPACES, f"--wdns={Path.cwd()}"]
    return subprocess.run(
        [*nsenter, *command], env=_environment(), preexec_fn=_join_cgroups, **options
    )


def remove():
    """End every process of the cluster, then remove its cgroups and files."""
    if process := first_process():
        process.kill()  # The kernel then kills everything else in that PID namespace.

    def remove_cgroups():
        for group in _groups():
            for folder, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):  # It is busy until its last process has gone.
                    os.rmdir(folder)
        return not _groups()

    wait_for(remove_cgroups, "the cluster's processes to end")
    if RUN.exists():
        shutil.rmtree(RUN)
