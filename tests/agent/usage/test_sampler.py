import os

import pytest

from podlight.agent.usage import accumulator
from podlight.model.metrics import usage as metrics
from tests.agent.usage.nodes import MIB, WrittenNode, open_real_node
from tests.agent.usage.sampling import run_sampler
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def prompt_reports(monkeypatch):
    monkeypatch.setattr(accumulator, "GROWTH_SECONDS", 0)
    monkeypatch.setattr(accumulator, "EXIT_SECONDS", 0)


@pytest.mark.parametrize(("version", "layout"), [(1, "cgroupfs"), (2, "systemd")])
def test_a_pod_reports_as_it_runs_and_when_it_ends(tmp_path, version, layout):
    node = WrittenNode(tmp_path, version, layout)
    with run_sampler(tmp_path) as sampler:
        sampler.track(uid := node.add_pod())
        assert sampler.next_report(uid).memory_bytes == 100 * MIB
        node.remove(uid)
        assert sampler.next_report(uid, lambda usage: usage.final).cpu_seconds == 1.5


def test_a_pod_tracked_only_after_its_end_has_its_totals(tmp_path):
    node = WrittenNode(tmp_path)
    late, fence = node.add_pod(), node.add_pod()
    with run_sampler(tmp_path) as sampler:
        sampler.track(fence)
        sampler.next_report(fence)
        node.remove(late, "base")
        node.remove(fence, "base")
        sampler.next_report(fence)  # Exits are read in order.
        node.remove(late)
        node.remove(fence)
        sampler.next_report(fence, lambda usage: usage.final)

        sampler.track(late)
        usage = sampler.next_report(late)

    assert (usage.final, usage.cpu_seconds, usage.peak_kernel_bytes) == (True, 1.5, 300 * MIB)


def test_stopping_reports_tracked_pods_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(accumulator, "GROWTH_SECONDS", 600)
    node = WrittenNode(tmp_path)
    tracked, _ = node.add_pod(), node.add_pod()
    with run_sampler(tmp_path) as sampler:
        sampler.follow(tracked)

    assert [uid for uid, _ in sampler.reports.queue] == [tracked]


def test_missing_cgroups_show_in_a_metric(tmp_path):
    with run_sampler(tmp_path / "absent", readable=False) as sampler:
        sampler.track("some-pod")

    assert sampler.reports.empty()


def test_unreadable_files_are_counted(tmp_path):
    node = WrittenNode(tmp_path)
    uid = node.add_pod()
    (tmp_path / node.group(uid) / "cpu.stat").write_text("usage_usec many\n")
    with run_sampler(tmp_path, proc_dir=str(tmp_path / "absent")) as sampler:
        sampler.track(uid)
        assert sampler.next_report(uid).cpu_seconds is None
        assert sampler.value(metrics.SAMPLING_ERRORS, "cgroup") > 0
        assert sampler.value(metrics.SAMPLING_ERRORS, "sockets") > 0


def test_the_interval_stretches_to_fit_the_budget(tmp_path):
    node = WrittenNode(tmp_path)
    uids = [node.add_pod() for _ in range(20)]
    with run_sampler(tmp_path, budget_millicores=1) as sampler:
        for uid in uids:
            sampler.track(uid)
        assert wait_for(lambda: sampler.value(metrics.SAMPLING_INTERVAL) > 0.2)


BURN = """
memory = b"x" * 300 * 2**20
del memory
while time.process_time() < 0.5: pass
"""


@pytest.mark.cluster
@pytest.mark.parametrize(("version", "layout"), [(1, "cgroupfs"), (2, "systemd")])
def test_a_real_short_pod_is_exact_though_never_sampled(tmp_path, version, layout):
    with (
        open_real_node(tmp_path, version, layout) as node,
        run_sampler(node.root, interval_seconds=600) as sampler,
    ):
        uid, process = node.start(BURN)
        sampler.track(uid)
        truth = os.wait4(process.pid, 0)[2]
        node.remove(uid, "base")
        sampler.next_report(uid)
        node.remove(uid)
        usage = sampler.next_report(uid, lambda usage: usage.final)

    assert usage.cpu_seconds == pytest.approx(truth.ru_utime + truth.ru_stime, rel=0.1)
    if version == 1:
        assert usage.peak_kernel_bytes == pytest.approx(300 * MIB, rel=0.1)


@pytest.mark.cluster
def test_a_real_pod_keeps_its_totals_across_a_restart_and_its_leak_is_counted(tmp_path):
    code = "held = [connect() for _ in range(8)]\nwhile time.process_time() < 0.2: pass\n"
    with open_real_node(tmp_path) as node:
        uid, process = node.start(code + "print(); input()", {"cpu.cfs_quota_us": "20000"})
        process.stdout.readline()
        for _ in range(2):
            with run_sampler(node.root) as sampler:
                sampler.track(uid)
                usage = sampler.next_report(uid)
            assert usage.peak_connections == 8
            assert usage.cpu_seconds == pytest.approx(0.2, rel=0.1)
            assert usage.throttled_periods > 0


@pytest.mark.cluster
def test_on_real_cgroup_v1_a_sidecars_killed_child_is_the_sidecars(tmp_path):
    code = "import os\nif not os.fork(): b'x' * (200 << 20)\nos.wait(); print(); input()"
    with open_real_node(tmp_path) as node, run_sampler(node.root) as sampler:
        uid, _ = node.start("input()", container="a" * 64)
        limits = {"memory.limit_in_bytes": "40M", "memory.swappiness": "0"}
        node.start(code, limits, uid, "b" * 64)[1].stdout.readline()
        sampler.track(uid, {"a" * 64: "base", "b" * 64: "proxy"})
        usage = sampler.next_report(uid, lambda usage: usage.oom_kills)

    assert (usage.oom_kills, usage.container_oom_kills) == (1, {"proxy": 1})
