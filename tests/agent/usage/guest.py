"""Runs pods under the real sampler inside the virtual machine, and prints what it reported."""

import os
from contextlib import ExitStack
from pathlib import Path

import msgspec

from podlight.agent.usage import accumulator
from tests.agent.usage.nodes import RealNode, delegate, name_group
from tests.agent.usage.sampling import run_sampler

ROOT = Path("/sys/fs/cgroup")
BASE, PROXY = (f"cri-containerd-{digit * 64}.scope" for digit in "ab")
NAMES = {"a" * 64: "base", "b" * 64: "proxy"}
LIMIT = {"memory.max": "48M", "memory.oom.group": "1"}
HOG = "import os\nif not os.fork(): b'x' * (100 << 20)\nos.wait()"
BUSY = """
import mmap, os
held = [connect() for _ in range(3)]
anonymous, shared = b"x" * (40 << 20), mmap.mmap(-1, 20 << 20)
shared[::4096] = bytes(5120)
with open("/dev/nvme0n1", "r+b", buffering=0) as disk:
    disk.write(memoryview(anonymous)[: 4 << 20]); os.fsync(disk.fileno())
    disk.seek(8 << 20); disk.read(1 << 20)
print(); input()
"""


def finish(node, sampler, uid, process, container=BASE):
    """Remove a container's cgroup as a runtime does, and return its exit and the next report."""
    _, status, truth = os.wait4(process.pid, 0)
    (folder,) = node.folders(uid, container)
    while "populated 1" in (folder / "cgroup.events").read_text():
        os.sched_yield()
    node.remove(uid, container)
    code = os.waitstatus_to_exitcode(status)
    return {"code": code, "cpu": truth.ru_utime + truth.ru_stime, "usage": sampler.next_report(uid)}


def run_pods(node):
    # This sampler never samples a running container, so it knows only what exits leave behind.
    with run_sampler(ROOT, interval_seconds=600) as sampler:
        for name, code, settings in (
            ("short", "len(b'x' * (100 << 20))", {}),
            ("whole", HOG, LIMIT),
            ("child", HOG, LIMIT | {"memory.oom.group": "0"}),
        ):
            uid, process = node.start(code, settings, container=BASE)
            sampler.track(uid, NAMES)
            result = finish(node, sampler, uid, process)
            node.remove(uid)
            yield name, result | {"usage": sampler.next_report(uid, lambda usage: usage.final)}

        uid, main = node.start("input()", LIMIT, container=BASE)
        sampler.track(uid, NAMES)
        finish(node, sampler, *node.start(HOG, LIMIT, uid, PROXY), PROXY)
        os.write(main.stdin.fileno(), b"\n")
        yield "sidecar", finish(node, sampler, uid, main)

    uid, process = node.start(BUSY, {"cpu.max": "5000 10000"}, container=BASE)
    process.stdout.readline()
    with run_sampler(ROOT) as sampler:
        sampler.track(uid, NAMES)
        yield "busy", {"usage": sampler.next_report(uid)}


def main():
    accumulator.GROWTH_SECONDS = accumulator.EXIT_SECONDS = 0
    for group in reversed(Path(name_group("systemd", "")).parents):
        (ROOT / group).mkdir(exist_ok=True)
        delegate(ROOT / group)
    with ExitStack() as cleanup:
        results = dict(run_pods(RealNode(ROOT, [ROOT], "systemd", cleanup)))
    print("results:", msgspec.json.encode(results).decode(), flush=True)
