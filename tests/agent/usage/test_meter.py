from podlight.agent.usage.cgroups import Reading, Throttling
from podlight.agent.usage.meter import UsageAccumulator
from podlight.agent.usage.sockets import Traffic


def sample(meter, now, connections=0, exited=False, **figures):
    meter.add(now, Reading(**figures), Traffic(5, 6, connections), exited=exited)


def test_peaks_outlast_the_samples_that_set_them():
    meter = UsageAccumulator(0)
    for now, cpu, memory, connections in [(0, 0, 1, 0), (2, 3, 9, 8), (4, 4, 2, 1), (6, 5, 2, 1)]:
        sample(meter, now, connections, cpu_seconds=cpu, anon_bytes=memory, peak_bytes=20)

    usage = meter.report(6)

    assert (usage.cores, usage.memory_bytes, usage.connections) == (0.5, 2, 1)
    assert (usage.peak_cores, usage.peak_anon_bytes, usage.peak_connections) == (1.5, 9, 8)


def test_a_short_pod_leaves_its_peak_memory_to_the_kernel():
    meter = UsageAccumulator(0)
    sample(meter, 0, anon_bytes=5, peak_bytes=5)
    sample(meter, 1, anon_bytes=0, peak_bytes=300, exited=True)

    usage = meter.report(2, final=True)

    assert (usage.peak_anon_bytes, usage.peak_kernel_bytes) == (None, 300)


def test_a_pod_seen_only_as_it_exits_claims_no_peak_of_connections():
    meter = UsageAccumulator(0)
    sample(meter, 0, cpu_seconds=1, exited=True)

    assert meter.report(1, final=True).peak_connections is None


def test_a_container_keeps_its_throttling_when_its_group_is_gone():
    meter = UsageAccumulator(0)
    sample(meter, 0, throttling=Throttling(4, 10, 0.25))
    sample(meter, 1, throttling=Throttling(0, 12, 0), exited=True)

    usage = meter.report(1)

    assert (usage.throttled_periods, usage.periods) == (4, 10)


def report_times(memory_at, seconds=200):
    meter, times = UsageAccumulator(0), []
    for now in range(0, seconds, 2):
        sample(meter, now, cpu_seconds=now, anon_bytes=memory_at(now))
        if meter.is_due(now) and meter.report(now):
            times.append(now)
    return times


def test_a_steady_pod_reports_early_and_then_once_a_minute():
    assert report_times(lambda now: 100) == [10, 70, 130, 190]


def test_growth_is_reported_at_once():
    assert report_times(lambda now: 100 if now < 30 else 200, seconds=60) == [10, 30]


def test_a_pod_of_which_nothing_was_read_reports_nothing():
    meter = UsageAccumulator(0)
    meter.add(0, Reading(), None, exited=False)

    assert meter.report(60) is None
