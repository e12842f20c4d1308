from podlight.model.facts import Abandoned, Fact
from podlight.model.facts.pod import NodeLabels, Resources
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.usage import Usage
from tests.support.facts import MIB, NOON, Story, make_attempt, tell


def without_pod(story, at, body):
    story.facts.append(Fact(install="airflow", at=NOON + at, attempt=story.attempt, body=body))
    return story


def schedule(story, at, state, **times):
    times = {
        name: NOON + time if name.endswith(("at", "after")) else time
        for name, time in times.items()
    }
    return without_pod(story, at, Scheduled(state=state, **times))


def phases(*stories):
    summary = tell(*stories)
    return [(phase.name, phase.end and phase.end - phase.start) for phase in summary.timeline]


def test_a_pods_whole_timeline():
    assert phases(Story().whole()) == [
        ("unscheduled", 2),
        ("pull_and_init", 3),
        ("boot", 3),
        ("execution", 12),
        ("teardown", 1),
    ]


def test_a_shared_worker_has_no_phases_of_a_pod():
    assert phases(Story(role="worker").up().started().ended()) == [("boot", 1), ("execution", 12)]


def test_boot_is_absent_when_no_plugin_marks_its_end():
    assert [name for name, _ in phases(Story().up().exited())][-2:] == [
        "pull_and_init",
        "execution",
    ]


def test_the_last_phase_of_an_open_attempt_has_no_end():
    assert phases(Story().created().placed()) == [("unscheduled", 2), ("pull_and_init", None)]


def test_a_deferral_spans_two_pods_and_adds_up_both():
    first = Story().whole("deferred")
    assert tell(first).state == "deferred"
    second = Story().up(100)
    assert tell(first, second).ended_at is None
    second.started(107, 108).ended(110).exited(111).used(112)
    summary = tell(first, second)
    assert (summary.state, summary.duration, summary.used.cpu_seconds) == ("success", 103, 10)
    assert summary.phase_seconds()["deferred"] == 80
    assert sum(summary.phase_seconds().values()) == 111


def test_the_scheduler_adds_the_time_before_the_pod():
    times = {"run_after": -60, "run_started_at": -50, "scheduled_at": -9, "queued_at": -4}
    story = schedule(Story().whole(), 1, "queued", **times)
    assert phases(story)[:5] == [
        ("run_delay", 10),
        ("upstream", 41),
        ("scheduled", 5),
        ("queued", 4),
        ("unscheduled", 2),
    ]
    assert tell(story).began_at == NOON - 9


def test_the_scheduler_ends_an_attempt_that_no_process_ended():
    story = Story(role="worker").started()
    summary = tell(schedule(story, 400, "failed", ended_at=390, heartbeat_lost=True))
    assert (summary.state, summary.cause.kind) == ("failed", "heartbeat_lost")


def test_a_pods_cause_outranks_the_lost_heartbeat_that_follows_it():
    story = schedule(Story().out_of_memory(), 400, "failed", ended_at=390, heartbeat_lost=True)
    assert (tell(story).cause.kind, tell(story).ended_at) == ("oom_killed", NOON + 20)


def test_an_attempt_may_have_no_pod():
    summary = tell(schedule(Story(), 30, "success", queued_at=1, started_at=5, ended_at=25))
    assert (summary.state, summary.duration, summary.stays) == ("success", 20, ())
    assert summary.log.state == "unknown"


def test_an_abandoned_attempt_comes_back_with_any_later_fact():
    story = without_pod(Story(role="worker").started(), 8, Abandoned())
    assert tell(story).state == "unknown"
    assert tell(story.shipped(9, delivered=False)).state == "running"


def test_a_killed_pod_is_known_to_be_retried_from_max_tries():
    def retried(try_number):
        story = Story(make_attempt(try_number=try_number)).up().started(max_tries=1)
        return tell(story.exited(20, 137)).will_retry

    assert (retried(1), retried(2)) == (True, False)


def test_airflows_own_word_on_a_retry_outranks_max_tries():
    story = Story().started(max_tries=1).ended(state="failed", signal=9)
    assert tell(story).will_retry is False


def test_peak_memory_leaves_out_the_page_cache_when_it_can():
    def peak(story):
        return tell(story).used.peak_memory_bytes // MIB

    assert peak(Story().whole()) == 200
    assert peak(Story().up().started().ended().used(peak_anon_bytes=300 * MIB)) == 300
    assert peak(Story().up().exited().used()) == 400


def test_a_task_on_a_shared_worker_gets_its_own_figures_and_not_the_workers():
    story = Story(role="worker").up().started().ended().used(final=False, cpu_seconds=900)
    summary = tell(without_pod(story, 15, Usage(peak_connections=8)))
    assert (summary.used.cpu_seconds, summary.used.peak_connections) == (3, 8)
    assert summary.limits == Resources()
    assert [(stay.role, stay.since, stay.until) for stay in summary.stays] == [
        ("shared", NOON + 7, NOON + 20)
    ]


def test_a_running_pod_reports_as_it_goes():
    story = Story().up().started().used(60, final=False, cores=2, memory_bytes=90 * MIB)
    used = tell(story.used(120, final=False, cores=0.5, memory_bytes=80 * MIB)).used
    assert (used.cores, used.memory_bytes) == (0.5, 80 * MIB)


def test_a_stay_has_what_its_cost_needs():
    (stay,) = tell(Story().whole().say(3, NodeLabels({"type": "m7g.large"}), False)).stays
    assert (stay.since, stay.until) == (NOON + 2, NOON + 21)
    assert (stay.reserved, stay.node_labels) == (Resources(0.5, 256 * MIB), {"type": "m7g.large"})


def test_a_pod_that_passes_to_a_later_try_is_shared_out_by_time():
    story = Story(role="operator").created().placed(0).running(1)
    first, story.attempt = story.attempt, make_attempt(try_number=2)
    story.observe(25).exited(100).used(101, cpu_seconds=40)
    assert tell(story).used.cpu_seconds == 30
    story.attempt = first
    assert tell(story).used.cpu_seconds == 10


def test_the_context_comes_from_the_fuller_start():
    context = tell(Story().up().started(owner="ada", tags=("daily",), pool="db")).context
    assert (context.owner, context.tags, context.pool) == ("ada", ("daily",), "db")
