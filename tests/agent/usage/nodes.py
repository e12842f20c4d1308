"""A node's cgroups: written as plain files, or real ones beneath the test's own."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

MIB = 2**20
LAYOUTS = {
    "cgroupfs": "kubepods/burstable/pod{uid}",
    "cgroupfs-guaranteed": "kubepods/pod{uid}",
    "systemd": "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{u_id}.slice",
    "systemd-guaranteed": "kubepods.slice/kubepods-pod{u_id}.slice",
    "kind": "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{u_id}.slice",
}
CONTROLLERS = ("cpu", "cpuacct", "blkio", "memory")


def name_group(layout, uid):
    return LAYOUTS[layout].format(uid=uid, u_id=uid.replace("-", "_"))


class WrittenNode:
    """Each pod has used 1.5 s, and its container `base` was throttled in 4 of 10 periods."""

    def __init__(self, root, version=2, layout="cgroupfs"):
        self.root, self._version, self._layout = root, version, layout
        if version == 2:
            (root / "cgroup.controllers").write_text("cpu io memory\n")
        self.tree = root if version == 2 else root / "memory"
        (self.tree / self.group("")).parent.mkdir(parents=True)

    def group(self, uid):
        return name_group(self._layout, uid)

    def add_pod(self):
        uid = str(uuid.uuid4())
        for name, text in (_V2 if self._version == 2 else _V1).items():
            controller = "" if self._version == 2 else Path(name).name.partition(".")[0]
            path = self.root / controller / self.group(uid) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return uid

    def remove(self, uid, container=""):
        shutil.rmtree(self.tree / self.group(uid) / container)


_V2 = {
    "cpu.stat": "usage_usec 1500000\nuser_usec 9\nnr_periods 9\nnr_throttled 0\nthrottled_usec 0\n",
    "memory.stat": f"anon {90 * MIB}\nfile {150 * MIB}\nshmem {10 * MIB}\ninactive_anon 7\n",
    "memory.peak": f"{300 * MIB}\n",
    "memory.events": "low 0\nhigh 0\nmax 3\noom 1\noom_kill 2\noom_group_kill 1\n",
    "io.stat": "8:0 rbytes=10 wbytes=20 rios=1 wios=1\n253:0 rbytes=10 wbytes=20 rios=1 wios=1\n"
    "8:16 rbytes=1 wbytes=2 rios=1 wios=1\n",
    "base/memory.events": "oom 1\noom_kill 2\n",
    "base/cpu.stat": "usage_usec 1400000\nnr_periods 10\nnr_throttled 4\nthrottled_usec 250000\n",
}
_V1 = {
    "cpuacct.usage": "1500000000\n",
    "cpu.stat": "nr_periods 9\nnr_throttled 0\nthrottled_time 0\n",
    "base/cpu.stat": "nr_periods 10\nnr_throttled 4\nthrottled_time 250000000\n",
    "blkio.throttle.io_service_bytes_recursive": "8:0 Read 10\n8:0 Write 20\n8:0 Total 30\n"
    "253:0 Read 10\n253:0 Write 20\n8:16 Read 1\n8:16 Write 2\nTotal 63\n",
    "memory.stat": f"rss 0\ntotal_rss {90 * MIB}\ntotal_rss_huge 0\ntotal_shmem {10 * MIB}\n",
    "memory.max_usage_in_bytes": f"{300 * MIB}\n",
    "base/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
}

# Brings up the loopback of a new network, and gives the pod's code a database to connect to.
_PRELUDE = """
import fcntl, socket, struct, sys, time
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
database = socket.create_server(("127.0.0.1", 5432), backlog=100)
def connect():
    return socket.create_connection(("127.0.0.1", 5432)), database.accept()[0]
"""


class RealNode:
    """Runs Python code as a pod, with a network of its own. It needs root."""

    def __init__(self, root, hierarchies, layout, cleanup):
        self.root, self._hierarchies, self._layout, self._cleanup = (
            root,
            hierarchies,
            layout,
            cleanup,
        )

    def folders(self, uid, container=""):
        return [one / name_group(self._layout, uid) / container for one in self._hierarchies]

    def start(self, code, settings=None, uid=None, container="base"):
        """Return the pod's UID and process. *settings* are written to its container's cgroup."""
        uid = uid or str(uuid.uuid4())
        folders = self.folders(uid, container)
        for folder in folders:
            folder.parent.mkdir(exist_ok=True)
            delegate(folder.parent)
            folder.mkdir()
            for name, value in (settings or {}).items():
                if (folder / name).exists():
                    (folder / name).write_text(value)
        join = "".join(f"echo $$ > {folder}/cgroup.procs; " for folder in folders)
        python = [sys.executable, "-SEuc", _PRELUDE + code]
        process = subprocess.Popen(
            ["sh", "-ec", join + 'exec unshare --net "$@"', "sh", *python],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return uid, process

    def remove(self, uid, container=""):
        for folder in self.folders(uid, container):
            folder.rmdir()


def delegate(group):
    """On cgroup v2, give a group's children the controllers that it has, as the kubelet does."""
    if (available := group / "cgroup.controllers").exists():
        for name in {"cpu", "io", "memory"}.intersection(available.read_text().split()):
            (group / "cgroup.subtree_control").write_text(f"+{name}")


@contextmanager
def open_real_node(scratch, version=1, layout="cgroupfs"):
    """On a machine with cgroup v1, whose v2 hierarchy accounts for CPU time alone."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    own = {name: path for names, path in own.items() for name in names.split(",")}
    mounts = {name: name for name in CONTROLLERS} if version == 1 else {"": "unified"}
    name = f"podlight-{uuid.uuid4().hex[:8]}"
    tops = {key: Path(f"/sys/fs/cgroup/{at}{own[key]}/{name}") for key, at in mounts.items()}
    hierarchies = {top.resolve() for top in tops.values()}
    with ExitStack() as cleanup:
        for top in hierarchies:
            (top / name_group(layout, "")).parent.mkdir(parents=True)
            cleanup.callback(_remove_groups, top)
        if version == 1:
            for controller, top in tops.items():
                (scratch / controller).symlink_to(top)
        yield RealNode(scratch if version == 1 else tops[""], hierarchies, layout, cleanup)


def _remove_groups(top):
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)
