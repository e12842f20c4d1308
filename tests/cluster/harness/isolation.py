"""Fits out fresh namespaces so that Kubernetes can run in them and cannot change the machine."""

import socket
import subprocess
from pathlib import Path

from tests.cluster.harness.layout import BIN, NODE, NODE_IP, RUN, SERVICE_RANGE

# The kubelet insists on writing these, which are shared by the whole machine.
_KUBELET_SETTINGS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def isolate():
    socket.sethostname(NODE)
    _own_folders()
    _own_cgroups()
    _shield_kernel_settings()
    _mount("--make-rshared", "/")
    _own_network()


def _mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _cover(path, text):
    """Put a plain file in the place of one of the kernel's."""
    stand_in = Path("/run/stand-ins", path.replace("/", "_"))
    stand_in.parent.mkdir(exist_ok=True)
    stand_in.write_text(text)
    _mount("--bind", stand_in, path)


def _own_folders():
    _mount("-t", "tmpfs", "tmpfs", "/run")
    for folder in ("var/lib", "var/log"):
        (RUN / folder).mkdir(parents=True)
        _mount("--bind", RUN / folder, f"/{folder}")
    # The images take 2 GiB in 50,000 files, which a disk can take a minute to write and remove.
    _mount("--mkdir", "-t", "tmpfs", "-o", "size=6g", "tmpfs", "/var/lib/containerd")


def _own_cgroups():
    """Mounted anew inside a cgroup namespace, each hierarchy has our cgroup for its root."""
    hierarchies = [line.split(":")[1] for line in Path("/proc/self/cgroup").read_text().split()]
    subprocess.run(["umount", "--no-mtab", "--lazy", "/sys"], check=True)
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/sys/fs/cgroup")
    for name in hierarchies:
        folder = Path("/sys/fs/cgroup", name.removeprefix("name=") or "unified")
        folder.mkdir()
        options = f"none,{name}" if name.startswith("name=") else name
        _mount(*(["-t", "cgroup", "-o", options] if name else ["-t", "cgroup2"]), "cgroup", folder)


def _shield_kernel_settings():
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")  # These belong to our network namespace.
    _mount("--rbind", "/proc/sys", "/proc/sys")
    _mount("-o", "remount,bind,ro", "/proc/sys")
    for setting in _KUBELET_SETTINGS:
        _cover(f"/proc/sys/{setting}", Path("/proc/sys", setting).read_text())

    # An x86-64 kubelet emulated on arm64 does not start without a clock speed.
    processors = Path("/proc/cpuinfo").read_text()
    if "cpu MHz" not in processors:
        _cover("/proc/cpuinfo", processors.replace("\n\n", "\ncpu MHz\t\t: 2000.000\n\n"))


def _own_network():
    """The node's address sits on a bridge that is connected to nothing."""
    for command in (
        "link set lo up",
        "link add node0 type bridge",
        f"addr add {NODE_IP}/32 dev node0",
        "link set node0 up",
        f"route add {SERVICE_RANGE} dev node0 src {NODE_IP}",
    ):
        subprocess.run([BIN / "busybox", "ip", *command.split()], check=True)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
