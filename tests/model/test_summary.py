from podlight.model.facts import Abandoned
from podlight.model.facts.pod import NodeLabels, Resources
from podlight.model.facts.usage import Usage
from podlight.model.resources import FIGURES
from tests.support.facts import MIB, NOON, PodFacts, make_attempt, summarize_pods


def phases(*sources):
    summary = summarize_pods(*sources)
    return [(phase.name, phase.end and phase.end - phase.start) for phase in summary.timeline]


def test_a_pods_whole_timeline():
    assert phases(PodFacts().whole()) == [
        ("unscheduled", 2),
        ("pull_and_init", 3),
        ("boot", 3),
        ("execution", 12),
        ("teardown", 1),
    ]


def test_a_shared_worker_has_no_phases_of_a_pod():
    assert phases(PodFacts(role="worker").up().started().ended()) == [
        ("boot", 1),
        ("execution", 12),
    ]


def test_boot_is_absent_when_no_plugin_marks_its_end():
    assert [name for name, _ in phases(PodFacts().up().exited())][-2:] == [
        "pull_and_init",
        "execution",
    ]


def test_the_last_phase_of_an_open_attempt_has_no_end():
    assert phases(PodFacts().created().placed()) == [("unscheduled", 2), ("pull_and_init", None)]


def test_a_deferral_spans_two_pods_and_adds_up_both():
    first = PodFacts().whole("deferred")
    assert summarize_pods(first).state == "deferred"
    second = PodFacts().up(100)
    assert summarize_pods(first, second).ended_at is None
    second.started(107, 108).ended(110).exited(111).used(112)
    summary = summarize_pods(first, second)
    assert (summary.state, summary.duration, summary.used.cpu_seconds) == ("success", 103, 10)
    assert summary.phase_seconds()["deferred"] == 80
    assert sum(summary.phase_seconds().values()) == 111


def test_the_scheduler_adds_the_time_before_the_pod():
    times = {"run_after": -60, "run_started_at": -50, "scheduled_at": -9, "queued_at": -4}
    pod = PodFacts().whole().row(1, "queued", **times)
    assert phases(pod)[:5] == [
        ("run_delay", 10),
        ("upstream", 41),
        ("scheduled", 5),
        ("queued", 4),
        ("unscheduled", 2),
    ]
    assert summarize_pods(pod).began_at == NOON - 9


def test_the_scheduler_ends_an_attempt_that_no_process_ended():
    pod = PodFacts(role="worker").started()
    summary = summarize_pods(pod.row(400, "failed", ended_at=390, heartbeat_lost=True))
    assert (summary.state, summary.cause.kind) == ("failed", "heartbeat_lost")


def test_a_pods_cause_outranks_the_lost_heartbeat_that_follows_it():
    pod = PodFacts().out_of_memory().row(400, "failed", ended_at=390, heartbeat_lost=True)
    assert (summarize_pods(pod).cause.kind, summarize_pods(pod).ended_at) == (
        "oom_killed",
        NOON + 20,
    )


def test_an_attempt_may_have_no_pod():
    summary = summarize_pods(PodFacts().row(30, "success", queued_at=1, started_at=5, ended_at=25))
    assert (summary.state, summary.duration, summary.intervals) == ("success", 20, ())
    assert summary.log.state == "unknown"


def test_an_abandoned_attempt_comes_back_with_any_later_fact():
    pod = PodFacts(role="worker").started().without_pod(8, Abandoned())
    assert summarize_pods(pod).state == "unknown"
    assert summarize_pods(pod.shipped(9, delivered=False)).state == "running"


def test_a_killed_pod_is_known_to_be_retried_from_max_tries():
    def retried(try_number):
        pod = PodFacts(make_attempt(try_number=try_number)).up().started(max_tries=1)
        return summarize_pods(pod.exited(20, 137)).will_retry

    assert (retried(1), retried(2)) == (True, False)


def test_airflows_own_word_on_a_retry_outranks_max_tries():
    pod = PodFacts().started(max_tries=1).ended(state="failed", signal=9)
    assert summarize_pods(pod).will_retry is False


def test_peak_memory_leaves_out_the_page_cache_when_it_can():
    def peak(pod):
        return summarize_pods(pod).used.peak_memory_bytes // MIB

    assert peak(PodFacts().whole()) == 200
    assert peak(PodFacts().up().started().ended().used(peak_anon_bytes=300 * MIB)) == 300
    assert peak(PodFacts().up().exited().used()) == 400


def test_a_task_on_a_shared_worker_gets_its_own_figures_and_not_the_workers():
    pod = PodFacts(role="worker").up().started().ended().used(final=False, cpu_seconds=900)
    summary = summarize_pods(pod.without_pod(15, Usage(peak_connections=8)))
    assert (summary.used.cpu_seconds, summary.used.peak_connections) == (3, 8)
    assert summary.limits == Resources()
    assert [(interval.role, interval.since, interval.until) for interval in summary.intervals] == [
        ("shared", NOON + 7, NOON + 20)
    ]


def test_a_running_pod_reports_as_it_goes():
    pod = PodFacts().up().started().used(60, final=False, cores=2, memory_bytes=90 * MIB)
    used = summarize_pods(pod.used(120, final=False, cores=0.5, memory_bytes=80 * MIB)).used
    assert (used.cores, used.memory_bytes) == (0.5, 80 * MIB)


def test_an_interval_has_what_its_cost_needs():
    (interval,) = summarize_pods(
        PodFacts().whole().say(3, NodeLabels({"type": "m7g.large"}), False)
    ).intervals
    assert (interval.since, interval.until) == (NOON + 2, NOON + 21)
    assert (interval.reserved, interval.node_labels) == (
        Resources(0.5, 256 * MIB),
        {"type": "m7g.large"},
    )


def test_a_pod_that_passes_to_a_later_try_is_shared_out_by_time():
    pod = PodFacts(role="operator").created().placed(0).running(1)
    first, pod.attempt = pod.attempt, make_attempt(try_number=2)
    pod.observe(25).exited(100).used(101, cpu_seconds=40)
    assert summarize_pods(pod).used.cpu_seconds == 30
    pod.attempt = first
    assert summarize_pods(pod).used.cpu_seconds == 10


def test_the_context_comes_from_the_fuller_start():
    context = summarize_pods(
        PodFacts().up().started(owner="ada", tags=("daily",), pool="db")
    ).context
    assert (context.owner, context.tags, context.pool) == ("ada", ("daily",), "db")


def test_the_duration_is_airflows_and_the_rest_is_teardown():
    pod = PodFacts(role="worker").started(start_date=NOON + 7.5).ended(13, end_date=NOON + 8.25)
    assert summarize_pods(pod).duration == 0.75
    assert phases(pod) == [("boot", 1), ("execution", 0.25), ("teardown", 4.75)]


def test_with_an_older_plugin_the_database_gives_the_duration():
    pod = PodFacts(role="worker").started().ended(13)
    summary = summarize_pods(pod.row(20, "success", started_at=7.5, ended_at=8.25))
    assert (summary.duration, summary.phase_seconds()["teardown"]) == (0.75, 4.75)


def test_the_wait_lasts_until_the_first_start():
    def wait(*sources):
        return summarize_pods(*sources).wait_seconds

    first = PodFacts().whole("up_for_reschedule").row(0, "queued", queued_at=-120)
    restarted = PodFacts(start=NOON + 600).up().started(start_date=NOON + 607)
    assert wait(first) == wait(first, restarted) == 127
    assert (wait(PodFacts().created()), wait(PodFacts().created().deleted(40))) == (None, 40)


def test_a_rescheduled_sensor_was_never_deferred():
    summary = summarize_pods(
        PodFacts().whole("up_for_reschedule"), PodFacts(start=NOON + 60).whole()
    )
    assert (summary.phase_seconds()["rescheduled"], "deferred" in summary.phase_seconds()) == (
        40,
        False,
    )


def test_each_declared_figure_is_combined_from_the_pods():
    def pod(start, value):
        usage = dict.fromkeys(FIGURES, value)
        return PodFacts(role="operator", start=NOON + start).up().used(final=False, **usage)

    used = summarize_pods(pod(0, 3), pod(1, 4)).used
    assert {name: getattr(used, name) for name in FIGURES} == {
        name: 4 if name.startswith("peak") else 7 for name in FIGURES
    }
