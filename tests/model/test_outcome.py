"""How a process's report, Airflow's database and the pods decide an attempt's state together."""

import pytest

from podlight.explain.attempt import describe_outcome
from tests.support.facts import NOON, PodFacts, summarize_pods

STOPS = [
    ("cleared", "failed", "Stopped: cleared in Airflow."),
    ("marked_failed", "failed", "Stopped: marked failed in Airflow."),
    ("marked_success", "success", "Stopped: marked success in Airflow."),
]


def verdict(*sources):
    summary = summarize_pods(*sources)
    return summary.state, summary.cause and summary.cause.kind


def running():
    return PodFacts().up().started()


@pytest.mark.parametrize(("stop", "word", "text"), STOPS)
def test_a_stop_reads_the_same_whichever_sources_have_reported_it(stop, word, text):
    def add_row(pod):
        return pod.row(16, word, ended_at=15, intervention=stop)

    def report(pod, **fields):
        return pod.ended(20, "server_terminated", signal=15, **fields)

    for pod in (
        report(running(), intervention=stop),
        add_row(running()),
        add_row(report(running(), intervention=stop)),
        add_row(report(running())),
        add_row(running().ended(12, "deferred")),
        add_row(running().deleting(16).exited(17, 143)),
        add_row(PodFacts().up().exited(20)),
    ):
        assert verdict(pod) == ("stopped", stop)
        assert describe_outcome(summarize_pods(pod)) == text


def test_a_cleared_task_ends_when_airflow_says_so_also_after_its_process():
    pod = running().ended(20, "server_terminated", intervention="cleared")
    pod.row(25, "failed", ended_at=22, intervention="cleared")
    assert summarize_pods(pod).ended_at == NOON + 22


def test_a_stopped_process_takes_the_mark_from_its_row():
    pod = running().ended(20, "server_terminated")
    assert verdict(pod) == ("stopped", "stopped")
    assert verdict(pod.row(25, "success", ended_at=15)) == ("stopped", "marked_success")


def test_a_row_that_fails_first_does_not_say_that_no_process_reported():
    summary = summarize_pods(running().row(16, "failed", ended_at=15))
    assert describe_outcome(summary) == "Failed: Airflow failed it while it was running."


def test_a_state_that_is_set_after_the_end_changes_nothing():
    killed = PodFacts().out_of_memory().row(60, "failed", ended_at=55)
    assert verdict(killed.row(900, "success", ended_at=55)) == ("failed", "oom_killed")
    unnoticed = PodFacts().out_of_memory().row(60, "failed", ended_at=55, intervention="cleared")
    assert verdict(unnoticed) == ("failed", "oom_killed")


def test_a_clean_exit_is_not_unknown_while_the_database_shows_the_attempt_open():
    pod = PodFacts().up().exited(20)
    assert verdict(pod) == ("unknown", None)
    assert verdict(pod.row(10, "running", started_at=8)) == ("running", None)
    assert verdict(pod.row(25, "deferred", started_at=8)) == ("deferred", None)
    assert list(summarize_pods(pod).phase_seconds(NOON + 30).items())[-1] == ("deferred", 10)
