import random

from podlight.exporter import ingest
from podlight.exporter.consumers.runner import ConsumerRunner
from podlight.exporter.ingest import ABANDON_SCHEDULED_SECONDS, ABANDON_SECONDS
from podlight.exporter.jobs import BackgroundJob
from podlight.model.evaluation import AGENT_SECONDS
from podlight.model.facts.pod import NodeState, PodMissing
from podlight.model.facts.scheduler import Scheduled
from tests.support.facts import NOON, PodFacts, make_attempt, summarize_pods

RAISE = " Raise its memory limit to 768Mi or more."
OOM = "Killed: out of memory. Peak 512 MiB of a 512 MiB limit." + RAISE


def add_consumer(in_process, consume):
    parts = in_process.ledger, in_process.ingest, in_process.stats
    runner = ConsumerRunner(*parts, "test", consume)
    in_process.process.consumers.append(runner)
    in_process.process.jobs.append(BackgroundJob("test", 1, runner.run))


def record_settling(in_process):
    settled = []
    add_consumer(
        in_process, lambda _, changes: settled.extend(one.summary for one in changes if one.settles)
    )
    return settled


def test_a_finished_attempt_is_closed_at_once(in_process):
    in_process.merge(PodFacts().whole())
    assert in_process.closing_lines() == [
        "Succeeded.",
        "Took 21 s: unscheduled 2 s, pull and init 3 s, boot 3 s, execution 12 s, teardown 1 s. "
        "Used: CPU 5 s (request 0.5 cores); memory peak 200 MiB (request 256 MiB, limit 512 MiB).",
        "Log complete: 10 lines.",
    ]


def test_repeated_facts_and_a_restart_repeat_no_line_and_settle_nothing_again(in_process):
    pod = PodFacts().out_of_memory()
    pod.facts = in_process.merge(pod)
    in_process.wait(3)
    in_process.restart()
    settled = record_settling(in_process)
    in_process.merge(pod)
    in_process.wait(500)
    assert (in_process.closing_lines()[0], len(in_process.closing_lines()), settled) == (OOM, 3, [])


def test_a_death_is_written_within_seconds_though_settling_waits_for_the_agent(in_process):
    settled = record_settling(in_process)
    pod = PodFacts().up().exited(20, 137, "OOMKilled")
    in_process.merge(pod)
    in_process.wait(6)
    assert in_process.closing_lines()[0] == "Killed: out of memory. The limit is 512 MiB." + RAISE
    assert not settled
    in_process.merge(pod.started().used().shipped())
    assert [summary.used.cpu_seconds for summary in settled] == [5]


def test_an_exit_heard_from_kubernetes_first_waits_for_the_tasks_own_word(in_process):
    settled = record_settling(in_process)
    pod = PodFacts().up().exited()
    in_process.merge(pod)
    in_process.wait(AGENT_SECONDS - 1)
    assert (in_process.closing_lines(), settled) == ([], [])
    in_process.merge(pod.started().ended(state="failed", error_type="E").used().shipped())
    assert (in_process.closing_lines()[0], [summary.state for summary in settled]) == (
        "Failed: E.",
        ["failed"],
    )


def test_a_pod_missed_in_an_outage_gets_its_cause_from_the_agents_backlog(in_process):
    settled = record_settling(in_process)
    pod = PodFacts().up().started()
    in_process.merge(pod)
    in_process.merge(pod.say(200, PodMissing(), False))
    in_process.wait(60)
    in_process.merge(pod.exited(20, 137, "OOMKilled").used().shipped().deleted(23))
    assert [summary.cause.kind for summary in settled] == ["oom_killed"]


def test_a_later_fact_adds_a_correction(in_process):
    pod = PodFacts().up().started().ended(state="failed", signal=9).shipped(delivered=False)
    in_process.merge(pod)
    in_process.wait(6)
    assert in_process.closing_lines()[::2] == [
        "Killed: it received SIGKILL.",
        "Log still shipping.",
    ]
    in_process.merge(pod.exited(21, 0, "OOMKilled").shipped())
    in_process.wait(3)
    assert in_process.closing_lines()[3].startswith("Correction: Killed: out of memory.")
    assert in_process.closing_lines()[4:] == ["Log complete: 10 lines."]


def test_a_wait_is_written_once_while_it_lasts(in_process):
    pod = PodFacts().created().placed()
    for at, reason in enumerate(["ErrImagePull", "ImagePullBackOff"] * 2):
        in_process.merge(pod.container(at, waiting={"reason": reason, "message": f"try {at}"}))
        in_process.wait(3)
    assert in_process.closing_lines() == ["Waiting: its image cannot be pulled. try 0."]


def test_a_wait_of_a_moment_is_not_written(in_process):
    pod = PodFacts().created().condition(0, "PodScheduled", "False", reason="Unschedulable")
    in_process.merge(pod)
    in_process.wait(1)
    in_process.merge(pod.placed())
    in_process.wait(10)
    assert in_process.closing_lines() == []


def test_an_attempt_that_never_started_is_closed_too(in_process):
    pod = PodFacts().created().condition(0, "PodScheduled", "False", message="Insufficient cpu")
    in_process.merge(pod.deleted(20))
    in_process.wait(6)
    assert in_process.closing_lines() == [
        "Never started: no node can take its pod. Insufficient cpu.",
        "Took 20 s: unscheduled 20 s.",
        "Log complete: no container started, so nothing was printed.",
    ]


def test_a_try_that_airflow_gives_a_second_pod_is_settled_by_that_one(in_process):
    settled = record_settling(in_process)
    in_process.merge(PodFacts().created().condition(0, "PodScheduled", "False").deleted(600))
    in_process.wait(10)
    second = PodFacts(start=NOON + 610)
    in_process.merge(second.created())
    in_process.wait(100)
    in_process.merge(second.whole())
    in_process.wait(3)
    assert [summary.state for summary in settled] == ["success"]
    assert "Correction: Succeeded." in in_process.closing_lines()


def test_a_lost_node_is_written_within_seconds(in_process):
    in_process.merge(PodFacts().up().started().say(25, NodeState("deleted"), False))
    in_process.wait(6)
    assert in_process.closing_lines()[0] == "Killed: its node was lost."
    assert "unknown: its node was lost" in in_process.closing_lines()[2]


def test_a_workers_death_reaches_each_attempt_that_it_ran(in_process):
    worker = PodFacts(make_attempt("done"), "worker").up().started().ended(9)
    for task in ("a", "b"):
        worker.attempt = make_attempt(task)
        worker.started()
    in_process.merge(worker)
    in_process.merge(worker.restarted(20, 137, "OOMKilled"))
    assert {one.attempt.task_id for one in in_process.attempts(cause="oom_killed")} == {"a", "b"}
    assert in_process.ingest.snapshot.list_attempts() == []


def test_a_sigkill_on_a_shared_worker_waits_for_the_workers_next_sample(in_process):
    settled = record_settling(in_process)
    worker = PodFacts(role="worker").up().started().ended(state="failed", signal=9).shipped()
    in_process.merge(worker)
    in_process.wait(10)
    in_process.merge(worker.used(30, final=False, oom_kills=1))
    assert [summary.cause.kind for summary in settled] == ["oom_killed"]


def test_the_same_ids_in_two_installs_never_mix(in_process):
    in_process.merge(PodFacts(install="a").whole(), PodFacts(install="b").out_of_memory())
    in_process.wait(3)
    assert {one.install: one.state for one in in_process.attempts()} == {
        "a": "success",
        "b": "failed",
    }
    assert (in_process.closing_lines("a/local")[0], in_process.closing_lines("b/local")[0]) == (
        "Succeeded.",
        OOM,
    )


def test_the_ledger_does_not_depend_on_how_facts_were_batched(in_process):
    shuffler = random.Random(6)
    pods = [PodFacts(make_attempt("a")).whole(), PodFacts(make_attempt("b")).out_of_memory()]
    pods.append(PodFacts(make_attempt("c"), "worker").up().started().restarted(20, 1))
    expected = {pod.attempt: summarize_pods(pod) for pod in pods}
    facts = [fact for pod in pods for fact in pod.facts] * 2
    shuffler.shuffle(facts)
    for start in range(0, len(facts), 3):
        pods[0].facts = facts[start : start + 3]
        in_process.merge(pods[0])
    assert {one.attempt: one for one in in_process.attempts()} == expected
    assert len(in_process.attempts(state="failed")) == 2


def test_an_attempt_of_which_nothing_is_heard_is_given_up_unless_its_pod_runs(in_process):
    in_process.merge(PodFacts(make_attempt("lost"), "worker").started(), PodFacts().up().started())
    in_process.now += ABANDON_SECONDS
    in_process.ingest.expire_idle()
    states = {one.attempt.task_id: one.state for one in in_process.attempts()}
    assert states == {"lost": "unknown", "load": "running"}


def test_an_attempt_that_the_database_shows_as_deferred_is_not_given_up(in_process):
    pod = PodFacts(role="worker").started().ended(state="deferred")
    in_process.merge(pod.say(21, Scheduled(state="deferred")))
    for seconds, state in ((ABANDON_SECONDS, "deferred"), (ABANDON_SCHEDULED_SECONDS, "unknown")):
        in_process.now += seconds
        in_process.ingest.expire_idle()
        assert in_process.attempts()[0].state == state


def test_the_real_end_of_an_abandoned_attempt_is_counted_and_its_figures_once(in_process):
    pod = PodFacts(make_attempt(try_number=2), "worker").started()
    in_process.merge(pod)
    in_process.now += ABANDON_SECONDS
    in_process.ingest.expire_idle()
    in_process.wait(AGENT_SECONDS)
    pod.facts = in_process.merge(pod.ended(ABANDON_SECONDS + 100).shipped())
    for _ in range(3):
        in_process.wait(AGENT_SECONDS)
        in_process.merge(pod)
    counted = [in_process.metric("attempts_total", state=one) for one in ("unknown", "success")]
    assert counted == [1, 1]
    assert in_process.metric("task_retries_total") == 1
    assert in_process.metric("task_duration_seconds_total") == in_process.attempts()[0].duration


def test_a_late_end_after_an_unknown_one_is_counted_without_its_figures(in_process):
    pod = PodFacts().up().started().used(10, final=False).say(30, PodMissing(), False)
    in_process.merge(pod)
    in_process.wait(AGENT_SECONDS)
    in_process.merge(pod.ended().exited().used().shipped())
    for _ in range(2):
        in_process.wait(AGENT_SECONDS)
    counted = [in_process.metric("attempts_total", state=one) for one in ("unknown", "success")]
    assert (counted, in_process.metric("task_cpu_seconds_total")) == ([1, 1], 5)


def test_a_transaction_that_fails_leaves_no_trace(in_process, monkeypatch):
    def fail(*_):
        raise OSError

    monkeypatch.setattr(ingest, "append_events", fail)
    in_process.tolerant = True
    in_process.merge(PodFacts().whole(), PodFacts().up())
    in_process.wait(100)
    assert (in_process.attempts(), in_process.closing_lines(), in_process.ingest.open_pods()) == (
        [],
        [],
        [],
    )
    assert in_process.metric("attempts_total") is None


def test_a_fact_that_cannot_be_stored_costs_only_itself(in_process):
    in_process.tolerant = True
    in_process.merge(
        PodFacts(make_attempt("b")).up().used(peak_kernel_bytes=2**70), PodFacts().whole()
    )
    assert {one.state for one in in_process.attempts()} == {"running", "success"}
    assert in_process.metric("exporter_facts_total", outcome="invalid") == 1


def test_an_attempt_that_cannot_be_settled_holds_up_no_other(in_process, monkeypatch):
    count = ingest.counts.count_attempt

    def count_or_fail(counters, record, *rest):
        assert record.attempt.task_id != "bad"
        count(counters, record, *rest)

    in_process.tolerant = True
    in_process.merge(*(PodFacts(make_attempt(name)).up().exited() for name in ("bad", "good")))
    with monkeypatch.context() as patch:
        patch.setattr(ingest.counts, "count_attempt", count_or_fail)
        in_process.wait(AGENT_SECONDS)
        in_process.wait(AGENT_SECONDS)
    assert in_process.metric("attempts_total") == in_process.metric("exporter_errors_total") == 1
    in_process.wait(3600)
    assert in_process.metric("attempts_total") == 2


def test_only_what_changes_a_summary_is_an_event(in_process):
    heard = []
    pod = PodFacts().whole()
    pod.facts = in_process.merge(pod)
    add_consumer(in_process, lambda _, changes: heard.extend(changes))
    in_process.merge(pod)
    assert heard == []
    in_process.merge(pod.used(30, cpu_seconds=9))
    assert [one.summary.used.cpu_seconds for one in heard] == [9]
