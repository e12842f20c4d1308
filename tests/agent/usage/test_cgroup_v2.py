"""The sampler on a real cgroup v2 kernel: Debian's cloud kernel, emulated, with no network."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.usage.nodes import MIB

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

REPO = Path(__file__).parents[3]
TOOLS = REPO / ".tools/cluster/kernel"
MACHINES = {
    "x86_64": ("ttyS0", ["-machine", "pc"]),
    "aarch64": ("ttyAMA0", ["-machine", "virt", "-cpu", "cortex-a72"]),
}
LIST_FILES = """
import fcntl, mmap, resource, sys, encodings.idna, encodings.latin_1, tests.agent.usage.guest
for module in list(sys.modules.values()):
    for name in ("__file__", "__cached__"):
        print(getattr(module, name, None))
"""
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin PYTHONPATH='{path}' LD_LIBRARY_PATH='{libraries}'
mkdir -p /dev /proc /sys
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup /sys/fs/cgroup
'{python}' -Sc 'from tests.agent.usage.guest import main; main()'
poweroff -f
"""


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def write_initramfs(folder):
    """Pack this Python with only the modules and libraries that the guest loads."""
    python = os.path.realpath(sys.executable)
    listed = output(sys.executable, "-c", LIST_FILES, cwd=REPO, text=True).splitlines()
    files = {python, *map(os.path.realpath, filter(os.path.isfile, listed))}
    linked = output("ldd", python, *(file for file in files if file.endswith(".so")), text=True)
    libraries = set(map(os.path.normpath, re.findall(r"(/\S+) \(0x", linked)))
    files |= libraries
    root, (busybox,) = folder / "root", TOOLS.glob("**/bin/busybox")
    for source, target in (*zip(files, files, strict=True), (busybox, "/bin/busybox")):
        (copy := root / os.path.normpath(target)[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, copy)
    path, folders = map(os.path.realpath, [REPO, *sys.path]), set(map(os.path.dirname, libraries))
    init = INIT.format(path=":".join(path), libraries=":".join(folders), python=python)
    (root / "init").write_text(init)
    (root / "init").chmod(0o755)
    names = output("find", ".", cwd=root)
    (folder / "initramfs").write_bytes(
        output(busybox, "cpio", "-oH", "newc", input=names, cwd=root)
    )
    return folder / "initramfs"


@pytest.fixture(scope="module")
def pods(tmp_path_factory):
    """What `guest.py` found, by the name of the pod."""
    folder, machine = tmp_path_factory.mktemp("kernel"), platform.machine()
    console, options = MACHINES[machine]
    (kernel,) = TOOLS.glob("boot/vmlinuz-*")
    (folder / "disk").write_bytes(bytes(16 * MIB))
    libraries = [f"{TOOLS}/{lib}/{machine}-linux-gnu" for lib in ("usr/lib", "lib")]
    text = output(
        TOOLS / f"usr/bin/qemu-system-{machine}",
        *("-accel", "tcg", "-nic", "none", "-m", "512", *options),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-L", TOOLS / "usr/share/qemu", "-L", TOOLS / "usr/share/seabios"),
        *("-drive", f"file={folder}/disk,format=raw,if=none,id=a"),
        *("-device", "nvme,serial=a,drive=a"),
        *("-kernel", kernel, "-initrd", write_initramfs(folder)),
        *("-append", f"console={console} loglevel=1 panic=-1"),
        env={"LD_LIBRARY_PATH": ":".join(libraries), "QEMU_MODULE_DIR": f"{libraries[0]}/qemu"},
        stdin=subprocess.DEVNULL,
    ).decode(errors="replace")
    assert "results:" in text, text
    return json.loads(re.search("results: (.*)", text)[1])


def test_a_short_pod_is_exact_though_never_sampled(pods):
    usage = pods["short"]["usage"]
    assert usage["cpu_seconds"] == pytest.approx(pods["short"]["cpu"], rel=0.1)
    assert usage["peak_kernel_bytes"] == pytest.approx(104 * MIB, rel=0.1)
    assert (usage["oom_kills"], usage["container_oom_kills"]) == (0, {})


def test_a_container_that_is_killed_as_a_whole_has_its_kills_and_its_peak(pods):
    usage = pods["whole"]["usage"]
    assert pods["whole"]["code"] == -9
    assert usage["oom_kills"] >= 2  # The kernel counts processes.
    assert usage["container_oom_kills"] == {"base": usage["oom_kills"]}
    assert usage["peak_kernel_bytes"] == pytest.approx(48 * MIB, rel=0.02)


def test_without_the_group_kill_only_the_child_dies(pods):
    assert (pods["child"]["code"], pods["child"]["usage"]["container_oom_kills"]) == (
        0,
        {"base": 1},
    )


def test_a_sidecars_kills_are_not_the_main_containers(pods):
    assert (pods["sidecar"]["code"], [*pods["sidecar"]["usage"]["container_oom_kills"]]) == (
        0,
        ["proxy"],
    )


def test_a_running_pod_has_its_memory_throttling_disk_and_connections(pods):
    usage = pods["busy"]["usage"]
    assert usage["memory_bytes"] == pytest.approx(64 * MIB, rel=0.1)
    assert 0 < usage["throttled_periods"] <= usage["periods"]
    assert usage["throttled_seconds"] > 0
    assert usage["disk_written_bytes"] == 4 * MIB
    assert MIB <= usage["disk_read_bytes"] < 8 * MIB
    assert usage["connections"] == 3
