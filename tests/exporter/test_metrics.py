from podlight.model.metrics.attempts import DURATION, OTHER
from tests.support.facts import MIB, NOON, Story, make_attempt

HOLD = 60
DAY = 86400


def count_series(desk):
    return sum(not line.startswith("#") for line in desk.metrics().splitlines())


def test_a_tasks_first_attempt_is_counted_after_two_scrape_intervals_at_zero(desk):
    desk.merge(Story().whole())
    desk.wait(HOLD - 1)
    assert desk.metric("task_attempts_total", state="success") == 0
    desk.wait(1)
    assert desk.metric("task_attempts_total", state="success") == 1


def test_zeros_that_a_restart_cut_short_are_served_anew(desk):
    desk.merge(Story().whole())
    desk.now += 3600
    desk.restart()
    desk.wait(HOLD - 1)
    assert desk.metric("task_attempts_total") == 0
    desk.wait(1)
    assert desk.metric("task_attempts_total") == 1


def test_a_restart_changes_no_series(desk):
    desk.merge(Story().whole(), Story(make_attempt("b")).up().started().used(9, final=False))
    desk.wait(HOLD)
    before = sorted(line for line in desk.metrics().splitlines() if "install=" in line)
    desk.restart()
    assert sorted(line for line in desk.metrics().splitlines() if "install=" in line) == before


def test_what_a_failure_and_its_retry_add(desk):
    desk.merge(Story().out_of_memory(), Story(make_attempt(try_number=2)).whole())
    desk.wait(3)
    desk.wait(HOLD)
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
    assert {name: desk.metric(name) for name in expected} == expected
    assert desk.metric("failures_total") == desk.metric("failures_total", cause="oom_killed") == 1
    assert [desk.metric("pod_start_seconds_bucket", le=le) for le in ("2.5", "5.0")] == [0, 2]


def test_the_gauges_show_the_greatest_of_the_latest_run(desk):
    def run(name, start, *peaks):
        for index, peak in enumerate(peaks):
            story = Story(make_attempt(run=name, map_index=index), start=start)
            desk.merge(story.whole(peak_rss_bytes=peak * MIB))
        return desk.metric("task_peak_memory_bytes") / MIB

    assert run("monday", NOON, 300, 100) == 300
    assert run("tuesday", NOON + DAY, 90, 120) == 120
    assert run("sunday, heard late", NOON - DAY, 500) == 120


def test_what_runs_and_waits_now(desk):
    running = Story().up().started().used(20, final=False, cores=1.5, memory_bytes=MIB)
    stuck = Story(make_attempt("b")).created(10).condition(10, "PodScheduled", "False")
    desk.merge(running, stuck, Story(role="worker").up())
    assert desk.metric("task_running_seconds", task_id="load") == 23
    assert desk.metric("blocked_attempts", cause="unschedulable") == 1
    assert desk.metric("oldest_pending_pod_seconds") == 20
    assert [desk.metric("pods", component=one) for one in ("task", "worker")] == [2, 1]
    assert desk.metric("pods_cpu_cores") == 1.5
    assert desk.metric("pods_cpu_request_cores", component="task") == 0.5
    desk.merge(running.ended().exited())
    assert (desk.metric("task_running"), desk.metric("pods", phase="Running")) == (None, 1)


def test_an_install_whose_pods_never_speak_through_the_plugin_shows(desk):
    desk.merge(Story(install="a").whole(), Story(install="b").up().exited().used().shipped())
    desk.wait(3)
    assert [desk.metric("plugin_active", install=name) for name in "ab"] == [1, 0]


def test_series_do_not_grow_with_runs_or_mapped_tasks(desk):
    desk.merge(Story().whole())
    before = count_series(desk)
    desk.merge(*(Story(make_attempt(run=f"r{n}", map_index=n)).whole() for n in range(30)))
    assert count_series(desk) == before
    assert desk.metrics().count('task_id="load"') <= 20


def test_tasks_beyond_an_installs_cap_are_counted_together(desk):
    desk.restart(max_tasks=3)
    desk.merge(*(Story(make_attempt(f"t{n}")).whole() for n in range(10)))
    desk.merge(Story(install="other").whole(), Story(make_attempt("late")).up().started())
    desk.wait(HOLD)
    assert desk.metric("tracked_tasks", install="airflow") == 3
    assert desk.metric("task_attempts_total", task_id=OTHER) == 7
    assert desk.metric("task_running", task_id=OTHER) == 1
    assert desk.metric("task_attempts_total", install="other", task_id="load") == 1


def test_an_idle_task_expires_and_a_long_one_does_not(desk):
    desk.merge(Story(make_attempt("idle")).whole(), Story(make_attempt("long")).up().started())
    desk.wait(9 * DAY)
    desk.keeper.forget_idle()
    assert desk.metric("tracked_tasks") == 1
    desk.restart()
    assert 'task_id="idle"' not in desk.metrics()
    assert desk.metric("task_attempts_total", task_id="long") == 0


def test_any_id_stays_one_label_value(desk):
    name = 'a"} 1\n\\é'
    desk.merge(Story(make_attempt(name)).whole())
    assert desk.metric("task_last_duration_seconds", task_id=name) == 13


def test_an_installs_team_and_address_are_served_without_credentials(desk):
    desk.config["installs"] = {"pay": {"team": "finance", "airflow_url": "https://u:p@air/flow/"}}
    desk.restart()
    assert desk.metric("install_info", team="finance", airflow_url="https://air/flow") == 1


def test_a_stored_metric_that_a_later_version_dropped_or_reshaped_is_forgotten(desk):
    with desk.ledger.write() as transaction:
        for metric in (DURATION._replace(name="podlight_gone"), DURATION._replace(buckets=(1,))):
            transaction.counters.add(metric, ("airflow",), 5)
    desk.restart()
    desk.merge(Story().whole())
    desk.wait(HOLD)
    assert (desk.metric("gone_sum"), desk.metric("attempt_duration_seconds_sum")) == (None, 13)
