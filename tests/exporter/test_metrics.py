from podlight.model.metrics.attempts import DURATION, OTHER
from tests.support.facts import MIB, NOON, PodFacts, make_attempt

HOLD = 60
DAY = 86400


def count_series(in_process):
    return sum(not line.startswith("#") for line in in_process.metrics().splitlines())


def test_a_tasks_first_attempt_is_counted_after_two_scrape_intervals_at_zero(in_process):
    in_process.merge(PodFacts().whole())
    in_process.wait(HOLD - 1)
    assert in_process.metric("task_attempts_total", state="success") == 0
    in_process.wait(1)
    assert in_process.metric("task_attempts_total", state="success") == 1


def test_zeros_that_a_restart_cut_short_are_served_anew(in_process):
    in_process.merge(PodFacts().whole())
    in_process.now += 3600
    in_process.restart()
    in_process.wait(HOLD - 1)
    assert in_process.metric("task_attempts_total") == 0
    in_process.wait(1)
    assert in_process.metric("task_attempts_total") == 1


def test_a_restart_changes_no_series(in_process):
    in_process.merge(
        PodFacts().whole(), PodFacts(make_attempt("b")).up().started().used(9, final=False)
    )
    in_process.wait(HOLD)
    before = sorted(line for line in in_process.metrics().splitlines() if "install=" in line)
    in_process.restart()
    assert (
        sorted(line for line in in_process.metrics().splitlines() if "install=" in line) == before
    )


def test_what_a_failure_and_its_retry_add(in_process):
    in_process.merge(PodFacts().out_of_memory(), PodFacts(make_attempt(try_number=2)).whole())
    in_process.wait(3)
    in_process.wait(HOLD)
    expected = {
        "task_attempts_total": 2,
        "task_retries_total": 1,
        "task_oom_kills_total": 1,
        "task_duration_seconds_total": 26,
        "task_stage_seconds_total": 41,
        "task_cpu_seconds_total": 10,
        "task_peak_memory_bytes": 512 * MIB,
        "task_memory_limit_bytes": 512 * MIB,
        "pods_created_total": 2,
        "pod_start_seconds_sum": 10,
        "attempt_duration_seconds_count": 2,
    }
    assert {name: in_process.metric(name) for name in expected} == expected
    assert (
        in_process.metric("failures_total")
        == in_process.metric("failures_total", cause="oom_killed")
        == 1
    )
    assert [in_process.metric("pod_start_seconds_bucket", le=le) for le in ("2.5", "5.0")] == [0, 2]


def test_the_gauges_show_the_greatest_of_the_latest_run(in_process):
    def run(name, start, *peaks):
        for index, peak in enumerate(peaks):
            pod = PodFacts(make_attempt(run=name, map_index=index), start=start)
            in_process.merge(pod.whole(peak_rss_bytes=peak * MIB))
        return in_process.metric("task_peak_memory_bytes") / MIB

    assert run("monday", NOON, 300, 100) == 300
    assert run("tuesday", NOON + DAY, 90, 120) == 120
    assert run("sunday, heard late", NOON - DAY, 500) == 120


def test_what_runs_and_waits_now(in_process):
    running = PodFacts().up().started().used(20, final=False, cores=1.5, memory_bytes=MIB)
    stuck = PodFacts(make_attempt("b")).created(10).condition(10, "PodScheduled", "False")
    in_process.merge(running, stuck, PodFacts(role="worker").up())
    assert in_process.metric("task_running_seconds", task_id="load") == 23
    assert in_process.metric("blocked_attempts", cause="unschedulable") == 1
    assert in_process.metric("oldest_pending_pod_seconds") == 20
    assert [in_process.metric("pods", component=one) for one in ("task", "worker")] == [2, 1]
    assert in_process.metric("pods_cpu_cores") == 1.5
    assert in_process.metric("pods_cpu_request_cores", component="task") == 0.5
    in_process.merge(running.ended().exited())
    assert (in_process.metric("task_running"), in_process.metric("pods", phase="Running")) == (
        None,
        1,
    )


def test_an_install_whose_pods_never_speak_through_the_plugin_shows(in_process):
    in_process.merge(
        PodFacts(install="a").whole(), PodFacts(install="b").up().exited().used().shipped()
    )
    in_process.wait(3)
    assert [in_process.metric("plugin_active", install=name) for name in "ab"] == [1, 0]


def test_series_do_not_grow_with_runs_or_mapped_tasks(in_process):
    in_process.merge(PodFacts().whole())
    before = count_series(in_process)
    in_process.merge(*(PodFacts(make_attempt(run=f"r{n}", map_index=n)).whole() for n in range(30)))
    assert count_series(in_process) == before
    assert in_process.metrics().count('task_id="load"') <= 20


def test_tasks_beyond_an_installs_cap_are_counted_together(in_process):
    in_process.restart(max_tasks=3)
    in_process.merge(*(PodFacts(make_attempt(f"t{n}")).whole() for n in range(10)))
    in_process.merge(
        PodFacts(install="other").whole(), PodFacts(make_attempt("late")).up().started()
    )
    in_process.wait(HOLD)
    assert in_process.metric("tracked_tasks", install="airflow") == 3
    assert in_process.metric("task_attempts_total", task_id=OTHER) == 7
    assert in_process.metric("task_running", task_id=OTHER) == 1
    assert in_process.metric("task_attempts_total", install="other", task_id="load") == 1


def test_an_idle_task_expires_and_a_long_one_does_not(in_process):
    in_process.merge(
        PodFacts(make_attempt("idle")).whole(), PodFacts(make_attempt("long")).up().started()
    )
    in_process.wait(9 * DAY)
    in_process.ingest.expire_idle()
    assert in_process.metric("tracked_tasks") == 1
    in_process.restart()
    assert 'task_id="idle"' not in in_process.metrics()
    assert in_process.metric("task_attempts_total", task_id="long") == 0


def test_an_install_that_was_deleted_leaves_no_series(in_process):
    before = count_series(in_process)
    in_process.merge(*(PodFacts(install=f"preview-{n}").whole() for n in range(5)))
    in_process.wait(HOLD)
    in_process.wait(9 * DAY)
    in_process.ingest.expire_idle()
    assert (count_series(in_process), in_process.ingest.snapshot.counters.sizes) == (before, {})


def test_any_id_stays_one_label_value(in_process):
    name = 'a"} 1\n\\é'
    in_process.merge(PodFacts(make_attempt(name)).whole())
    assert in_process.metric("task_last_duration_seconds", task_id=name) == 13


def test_an_installs_team_and_address_are_served_without_credentials(in_process):
    in_process.config["installs"] = {
        "pay": {"team": "finance", "airflow_url": "https://u:p@air/flow/"}
    }
    in_process.restart()
    assert in_process.metric("install_info", team="finance", airflow_url="https://air/flow") == 1


def test_a_stored_metric_that_a_later_version_dropped_or_reshaped_is_forgotten(in_process):
    with in_process.ledger.write() as transaction:
        metrics = DURATION._replace(name="podlight_gone"), DURATION._replace(buckets=(1,))
        in_process.ingest.count(transaction, [(metric, ("airflow",), 5) for metric in metrics])
    in_process.restart()
    in_process.merge(PodFacts().whole())
    in_process.wait(HOLD)
    assert (in_process.metric("gone_sum"), in_process.metric("attempt_duration_seconds_sum")) == (
        None,
        13,
    )
