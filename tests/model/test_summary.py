from podlight.model.facts import Abandoned, Fact
from podlight.model.facts.pod import NodeLabels, Resources
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.usage import Usage
from tests.support.facts import MIB, NOON, PodFacts, make_attempt, summarize_pods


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
    summary = summarize_pods(*stories)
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
    story = schedule(PodFacts().whole(), 1, "queued", **times)
    assert phases(story)[:5] == [
        ("run_delay", 10),
        ("upstream", 41),
        ("scheduled", 5),
        ("queued", 4),
        ("unscheduled", 2),
    ]
    assert summarize_pods(story).began_at == NOON - 9


def test_the_scheduler_ends_an_attempt_that_no_process_ended():
    story = PodFacts(role="worker").started()
    summary = summarize_pods(schedule(story, 400, "failed", ended_at=390, heartbeat_lost=True))
    assert (summary.state, summary.cause.kind) == ("failed", "heartbeat_lost")


def test_a_pods_cause_outranks_the_lost_heartbeat_that_follows_it():
    story = schedule(PodFacts().out_of_memory(), 400, "failed", ended_at=390, heartbeat_lost=True)
    assert (summarize_pods(story).cause.kind, summarize_pods(story).ended_at) == (
        "oom_killed",
        NOON + 20,
    )


def test_an_attempt_may_have_no_pod():
    summary = summarize_pods(
        schedule(PodFacts(), 30, "success", queued_at=1, started_at=5, ended_at=25)
    )
    assert (summary.state, summary.duration, summary.stays) == ("success", 20, ())
    assert summary.log.state == "unknown"


def test_an_abandoned_attempt_comes_back_with_any_later_fact():
    story = without_pod(PodFacts(role="worker").started(), 8, Abandoned())
    assert summarize_pods(story).state == "unknown"
    assert summarize_pods(story.shipped(9, delivered=False)).state == "running"


def test_a_killed_pod_is_known_to_be_retried_from_max_tries():
    def retried(try_number):
        story = PodFacts(make_attempt(try_number=try_number)).up().started(max_tries=1)
        return summarize_pods(story.exited(20, 137)).will_retry

    assert (retried(1), retried(2)) == (True, False)


def test_airflows_own_word_on_a_retry_outranks_max_tries():
    story = PodFacts().started(max_tries=1).ended(state="failed", signal=9)
    assert summarize_pods(story).will_retry is False


def test_peak_memory_leaves_out_the_page_cache_when_it_can():
    def peak(story):
        return summarize_pods(story).used.peak_memory_bytes // MIB

    assert peak(PodFacts().whole()) == 200
    assert peak(PodFacts().up().started().ended().used(peak_anon_bytes=300 * MIB)) == 300
    assert peak(PodFacts().up().exited().used()) == 400


def test_a_task_on_a_shared_worker_gets_its_own_figures_and_not_the_workers():
    story = PodFacts(role="worker").up().started().ended().used(final=False, cpu_seconds=900)
    summary = summarize_pods(without_pod(story, 15, Usage(peak_connections=8)))
    assert (summary.used.cpu_seconds, summary.used.peak_connections) == (3, 8)
    assert summary.limits == Resources()
    assert [(stay.role, stay.since, stay.until) for stay in summary.stays] == [
        ("shared", NOON + 7, NOON + 20)
    ]


def test_a_running_pod_reports_as_it_goes():
    story = PodFacts().up().started().used(60, final=False, cores=2, memory_bytes=90 * MIB)
    used = summarize_pods(story.used(120, final=False, cores=0.5, memory_bytes=80 * MIB)).used
    assert (used.cores, used.memory_bytes) == (0.5, 80 * MIB)


def test_a_stay_has_what_its_cost_needs():
    (stay,) = summarize_pods(
        PodFacts().whole().say(3, NodeLabels({"type": "m7g.large"}), False)
    ).stays
    assert (stay.since, stay.until) == (NOON + 2, NOON + 21)
    assert (stay.reserved, stay.node_labels) == (Resources(0.5, 256 * MIB), {"type": "m7g.large"})


def test_a_pod_that_passes_to_a_later_try_is_shared_out_by_time():
    story = PodFacts(role="operator").created().placed(0).running(1)
    first, story.attempt = story.attempt, make_attempt(try_number=2)
    story.observe(25).exited(100).used(101, cpu_seconds=40)
    assert summarize_pods(story).used.cpu_seconds == 30
    story.attempt = first
    assert summarize_pods(story).used.cpu_seconds == 10


def test_the_context_comes_from_the_fuller_start():
    context = summarize_pods(
        PodFacts().up().started(owner="ada", tags=("daily",), pool="db")
    ).context
    assert (context.owner, context.tags, context.pool) == ("ada", ("daily",), "db")
