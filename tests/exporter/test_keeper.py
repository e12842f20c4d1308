import random

import pytest

from podlight.exporter.keeper import ABANDON_SECONDS
from podlight.model.facts.pod import NodeState, PodMissing
from podlight.model.review import AGENT_SECONDS
from tests.support.facts import NOON, Story, make_attempt, tell

OOM = "Killed: out of memory. Peak 512 MiB of a 512 MiB limit."


def record_settling(desk):
    settled = []
    desk.keeper.on_change.append(
        lambda _, changes: settled.extend(one.summary for one in changes if one.settles)
    )
    return settled


def test_a_finished_attempt_is_closed_at_once(desk):
    desk.merge(Story().whole())
    assert desk.told() == [
        "Succeeded.",
        "Took 21 s: unscheduled 2 s, pull and init 3 s, boot 3 s, execution 12 s, teardown 1 s. "
        "Used: CPU 5 s (request 0.5 cores); memory peak 200 MiB (request 256 MiB, limit 512 MiB).",
        "Log complete: 10 lines.",
    ]


def test_repeated_facts_and_a_restart_repeat_no_line_and_settle_nothing_again(desk):
    story = Story().out_of_memory()
    story.facts = desk.merge(story)
    desk.wait(3)
    desk.restart()
    settled = record_settling(desk)
    desk.merge(story)
    desk.wait(500)
    assert (desk.told()[0], len(desk.told()), settled) == (OOM, 3, [])


def test_a_death_is_told_within_seconds_though_settling_waits_for_the_agent(desk):
    settled = record_settling(desk)
    story = Story().up().exited(20, 137, "OOMKilled")
    desk.merge(story)
    desk.wait(6)
    assert desk.told()[0] == "Killed: out of memory. The limit is 512 MiB."
    assert not settled
    desk.merge(story.started().used().shipped())
    assert [summary.used.cpu_seconds for summary in settled] == [5]


def test_an_exit_heard_from_kubernetes_first_waits_for_the_tasks_own_word(desk):
    settled = record_settling(desk)
    story = Story().up().exited()
    desk.merge(story)
    desk.wait(AGENT_SECONDS - 1)
    assert (desk.told(), settled) == ([], [])
    desk.merge(story.started().ended(state="failed", error_type="E").used().shipped())
    assert (desk.told()[0], [summary.state for summary in settled]) == ("Failed: E.", ["failed"])


def test_a_pod_missed_in_an_outage_gets_its_cause_from_the_agents_backlog(desk):
    settled = record_settling(desk)
    story = Story().up().started()
    desk.merge(story)
    desk.merge(story.say(200, PodMissing(), False))
    desk.wait(60)
    desk.merge(story.exited(20, 137, "OOMKilled").used().shipped().deleted(23))
    assert [summary.cause.kind for summary in settled] == ["oom_killed"]


def test_a_later_fact_adds_a_correction(desk):
    story = Story().up().started().ended(state="failed", signal=9).shipped(delivered=False)
    desk.merge(story)
    desk.wait(6)
    assert desk.told()[::2] == ["Killed: it received SIGKILL.", "Log still shipping."]
    desk.merge(story.exited(21, 0, "OOMKilled").shipped())
    desk.wait(3)
    assert desk.told()[3].startswith("Correction: Killed: out of memory.")
    assert desk.told()[4:] == ["Log complete: 10 lines."]


def test_a_wait_is_told_once_while_it_lasts(desk):
    story = Story().created().placed()
    for at, reason in enumerate(["ErrImagePull", "ImagePullBackOff"] * 2):
        desk.merge(story.container(at, waiting={"reason": reason, "message": f"try {at}"}))
        desk.wait(3)
    assert desk.told() == ["Waiting: its image cannot be pulled. try 0."]


def test_a_wait_of_a_moment_is_not_told(desk):
    story = Story().created().condition(0, "PodScheduled", "False", reason="Unschedulable")
    desk.merge(story)
    desk.wait(1)
    desk.merge(story.placed())
    desk.wait(10)
    assert desk.told() == []


def test_an_attempt_that_never_started_is_closed_too(desk):
    story = Story().created().condition(0, "PodScheduled", "False", message="Insufficient cpu")
    desk.merge(story.deleted(20))
    desk.wait(6)
    assert desk.told() == [
        "Never started: no node can take its pod. Insufficient cpu.",
        "Took 20 s: unscheduled 20 s.",
        "Log complete: no container started, so nothing was printed.",
    ]


def test_a_try_that_airflow_gives_a_second_pod_is_settled_by_that_one(desk):
    settled = record_settling(desk)
    desk.merge(Story().created().condition(0, "PodScheduled", "False").deleted(600))
    desk.wait(10)
    second = Story(start=NOON + 610)
    desk.merge(second.created())
    desk.wait(100)
    desk.merge(second.whole())
    desk.wait(3)
    assert [summary.state for summary in settled] == ["success"]
    assert "Correction: Succeeded." in desk.told()


def test_a_lost_node_is_told_within_seconds(desk):
    desk.merge(Story().up().started().say(25, NodeState("deleted"), False))
    desk.wait(6)
    assert desk.told()[0] == "Killed: its node was lost."
    assert "unknown: its node was lost" in desk.told()[2]


def test_a_workers_death_reaches_each_attempt_that_it_ran(desk):
    worker = Story(make_attempt("done"), "worker").up().started().ended(9)
    for task in ("a", "b"):
        worker.attempt = make_attempt(task)
        worker.started()
    desk.merge(worker)
    desk.merge(worker.restarted(20, 137, "OOMKilled"))
    assert {one.attempt.task_id for one in desk.attempts(cause="oom_killed")} == {"a", "b"}
    assert desk.keeper.open_attempts() == []


def test_a_sigkill_on_a_shared_worker_waits_for_the_workers_next_sample(desk):
    settled = record_settling(desk)
    worker = Story(role="worker").up().started().ended(state="failed", signal=9).shipped()
    desk.merge(worker)
    desk.wait(10)
    desk.merge(worker.used(30, final=False, oom_kills=1))
    assert [summary.cause.kind for summary in settled] == ["oom_killed"]


def test_the_same_ids_in_two_installs_never_mix(desk):
    desk.merge(Story(install="a").whole(), Story(install="b").out_of_memory())
    desk.wait(3)
    assert {one.install: one.state for one in desk.attempts()} == {"a": "success", "b": "failed"}
    assert (desk.told("a/local")[0], desk.told("b/local")[0]) == ("Succeeded.", OOM)


def test_the_ledger_does_not_depend_on_how_facts_were_batched(desk):
    shuffler = random.Random(6)
    stories = [Story(make_attempt("a")).whole(), Story(make_attempt("b")).out_of_memory()]
    stories.append(Story(make_attempt("c"), "worker").up().started().restarted(20, 1))
    expected = {story.attempt: tell(story) for story in stories}
    facts = [fact for story in stories for fact in story.facts] * 2
    shuffler.shuffle(facts)
    for start in range(0, len(facts), 3):
        stories[0].facts = facts[start : start + 3]
        desk.merge(stories[0])
    assert {one.attempt: one for one in desk.attempts()} == expected
    assert len(desk.attempts(state="failed")) == 2


def test_an_attempt_of_which_nothing_is_heard_is_given_up_unless_its_pod_runs(desk):
    desk.merge(Story(make_attempt("lost"), "worker").started(), Story().up().started())
    desk.now += ABANDON_SECONDS
    desk.keeper.forget_idle()
    states = {one.attempt.task_id: one.state for one in desk.attempts()}
    assert states == {"lost": "unknown", "load": "running"}


def test_a_transaction_that_fails_leaves_no_trace(desk):
    def fail():
        with desk.ledger.write() as transaction:
            desk.keeper.merge(transaction, Story().whole().facts + Story().up().facts)
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        fail()
    desk.wait(100)
    assert (desk.attempts(), desk.told(), desk.keeper.open_pods()) == ([], [], [])
    assert desk.metric("attempts_total") is None


def test_a_broken_hook_costs_no_fact(desk):
    desk.keeper.on_change.append(lambda *_: 1 / 0)
    desk.merge(Story().whole())
    assert len(desk.attempts()) == 1
    assert desk.metric("exporter_errors_total", job="hooks") == 1


def test_hooks_hear_only_of_what_changes_a_summary(desk):
    heard = []
    story = Story().whole()
    story.facts = desk.merge(story)
    desk.keeper.on_change.append(lambda _, changes: heard.extend(changes))
    desk.merge(story)
    assert heard == []
    desk.merge(story.used(30, cpu_seconds=9))
    assert [one.summary.used.cpu_seconds for one in heard] == [9]
