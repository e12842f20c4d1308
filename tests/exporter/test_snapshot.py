import pytest

from podlight.exporter.ingest import ABANDON_SECONDS
from tests.support.facts import PodFacts, make_attempt


@pytest.fixture
def pods(in_process):
    """Five running attempts, oldest first, with room in memory for two."""
    in_process.restart(max_open=2)
    pods = [PodFacts(make_attempt(f"t{n}")).up().started() for n in range(5)]
    for pod in pods:
        in_process.merge(pod)
    return pods


def list_held(in_process):
    return {one.attempt.task_id for one in in_process.ingest.snapshot.list_attempts()}


def count(in_process, name):
    return [
        in_process.metric(f"exporter_{name}_records", kind=kind) for kind in ("attempts", "pods")
    ]


def test_memory_holds_those_last_heard_of_and_says_how_many_it_does_not(in_process, pods):
    in_process.merge(pods[0].used(15, final=False))
    in_process.ingest.refill_snapshot()
    assert list_held(in_process) == {"t0", "t4"}
    assert (count(in_process, "held"), count(in_process, "unheld")) == ([2, 2], [3, 3])
    assert in_process.metric("exporter_held_records_limit") == 2


def test_the_limit_holds_after_a_restart(in_process, pods):
    in_process.restart()
    assert (count(in_process, "held"), count(in_process, "unheld")) == ([2, 2], [3, 3])


def test_those_beyond_the_limit_are_still_recorded_closed_and_counted(in_process, pods):
    assert len(in_process.attempts(state="running")) == 5
    in_process.merge(*(pod.ended().exited().used().shipped() for pod in pods))
    in_process.wait(60)
    assert (
        in_process.closing_lines().count("Succeeded.") == in_process.metric("attempts_total") == 5
    )
    assert in_process.metric("pods_created_total") == 5
    assert [one.used.cpu_seconds for one in in_process.attempts()] == [5] * 5


def test_they_come_back_when_there_is_room(in_process, pods):
    in_process.merge(*(pod.ended().exited() for pod in pods[2:]))
    in_process.ingest.refill_snapshot()
    assert list_held(in_process) == {"t0", "t1"}
    assert (count(in_process, "held"), count(in_process, "unheld")) == ([2, 2], [0, 0])


def test_a_silent_attempt_is_given_up_though_it_is_not_in_memory(in_process):
    in_process.restart(max_open=1)
    in_process.merge(*(PodFacts(make_attempt(name), "worker").started() for name in "abc"))
    in_process.now += ABANDON_SECONDS
    in_process.ingest.expire_idle()
    assert len(in_process.attempts(state="unknown")) == 3
