import pytest

from podlight.agent.usage.accumulator import UsageAccumulator
from podlight.agent.usage.cgroups import CgroupReading, Throttling
from podlight.agent.usage.sockets import Traffic


def sample(totals, now, connections=0, exited=(), **figures):
    totals.add(now, CgroupReading(**figures), Traffic(5, 6, connections), exited=exited)


def test_peaks_outlast_the_samples_that_set_them():
    totals = UsageAccumulator(0)
    for now, cpu, memory, connections in [(0, 0, 1, 0), (2, 3, 9, 8), (4, 4, 2, 1), (6, 5, 2, 1)]:
        sample(totals, now, connections, cpu_seconds=cpu, anon_bytes=memory, peak_bytes=20)

    usage = totals.report(6)

    assert (usage.cores, usage.memory_bytes, usage.connections) == (0.5, 2, 1)
    assert (usage.peak_cores, usage.peak_anon_bytes, usage.peak_connections) == (1.5, 9, 8)


def test_curves_have_each_sample_but_not_the_reading_at_the_exit():
    totals = UsageAccumulator(100, wall=5000)
    for now, cpu, mib in [(100, 0, 1), (102, 3, 9), (104, 4, 2)]:
        sample(totals, now, cpu_seconds=cpu, anon_bytes=mib << 20)
    totals.add_connections(3)
    sample(totals, 107, cpu_seconds=4, anon_bytes=0, exited=["base"])

    curves = totals.report(108, final=True).curves

    assert (curves.started_at, curves.memory_mib) == (5000, (1, 9, 2))
    assert (curves.millicores, curves.connections) == ((1500, 1500, 500), (0, 0, 3))


def test_a_short_pod_leaves_its_peak_memory_to_the_kernel():
    totals = UsageAccumulator(0)
    sample(totals, 0, anon_bytes=5, peak_bytes=5)
    sample(totals, 1, anon_bytes=0, peak_bytes=300, exited=["base"])

    usage = totals.report(2, final=True)

    assert (usage.peak_anon_bytes, usage.peak_kernel_bytes) == (None, 300)


def test_a_pod_seen_only_as_it_exits_claims_no_peak_of_connections():
    totals = UsageAccumulator(0)
    sample(totals, 0, cpu_seconds=1, exited=["base"])

    assert totals.report(1, final=True).peak_connections is None


def test_a_container_keeps_its_throttling_when_its_group_is_gone():
    totals = UsageAccumulator(0)
    sample(totals, 0, throttling=Throttling(4, 10, 0.25))
    sample(totals, 1, throttling=Throttling(0, 12, 0), exited=["base"])

    usage = totals.report(1)

    assert (usage.throttled_periods, usage.periods) == (4, 10)


def report_times(memory_at, seconds=200):
    totals, times = UsageAccumulator(0), []
    for now in range(0, seconds, 2):
        sample(totals, now, cpu_seconds=now, anon_bytes=memory_at(now))
        if totals.is_due(now) and totals.report(now):
            times.append(now)
    return times


def test_a_steady_pod_reports_early_and_then_once_a_minute():
    assert report_times(lambda now: 100) == [10, 70, 130, 190]


def test_growth_is_reported_at_once():
    assert report_times(lambda now: 100 if now < 30 else 200, seconds=60) == [10, 30]


def test_a_pod_of_which_nothing_was_read_reports_nothing():
    totals = UsageAccumulator(0)
    totals.add(0, CgroupReading(), None)

    assert totals.report(60) is None


BASE, PROXY, RESTARTED, SANDBOX = (f"cri-containerd-{digit * 64}.scope" for digit in "abcd")
NAMES = {"a" * 64: "base", "b" * 64: "proxy", "c" * 64: "proxy"}


@pytest.mark.parametrize(
    ("readings", "total", "by_container"),
    [
        ([(0, {}, [])], 0, {}),
        ([(3, {PROXY: 0}, [BASE])], 3, {"base": 3}),
        ([(1, {BASE: 1}, []), (4, {PROXY: 1}, [BASE, SANDBOX])], 4, {"base": 3, "proxy": 1}),
        ([(2, {BASE: 0, PROXY: None}, []), (2, {BASE: 0}, [PROXY])], 2, {"proxy": 2}),
        ([(2, {}, [PROXY]), (4, {}, [RESTARTED]), (4, {}, [BASE])], 4, {"proxy": 4}),
        ([(2, {}, [BASE, PROXY])], 2, None),
        ([(2, {BASE: 0}, []), (2, {}, [BASE])], 2, None),  # From before the agent started.
        ([(None, {BASE: 0}, []), (None, {}, [BASE])], None, None),  # The rest is cgroup v1.
        ([(None, {PROXY: 1}, []), (None, {BASE: 1}, [PROXY])], 2, {"base": 1, "proxy": 1}),
    ],
)
def test_oom_kills_go_to_their_container_or_to_none(readings, total, by_container):
    totals = UsageAccumulator(0)
    for kills, counts, exited in readings:
        sample(totals, 0, exited=exited, oom_kills=kills, container_oom_kills=counts)

    usage = totals.report(1, NAMES)

    assert (usage.oom_kills, usage.container_oom_kills) == (total, by_container)
