import pytest

from podlight.exporter.keeper import ABANDON_SECONDS
from tests.support.facts import Story, make_attempt


@pytest.fixture
def stories(desk):
    """Five running attempts, oldest first, with room in memory for two."""
    desk.restart(max_open=2)
    stories = [Story(make_attempt(f"t{n}")).up().started() for n in range(5)]
    for story in stories:
        desk.merge(story)
    return stories


def list_held(desk):
    return {one.attempt.task_id for one in desk.keeper.open_attempts()}


def count(desk, name):
    return [desk.metric(f"exporter_{name}_records", kind=kind) for kind in ("attempts", "pods")]


def test_memory_holds_those_last_heard_of_and_says_how_many_it_does_not(desk, stories):
    desk.merge(stories[0].used(15, final=False))
    desk.keeper.refill_open()
    assert list_held(desk) == {"t0", "t4"}
    assert (count(desk, "held"), count(desk, "unheld")) == ([2, 2], [3, 3])
    assert desk.metric("exporter_held_records_limit") == 2


def test_the_limit_holds_after_a_restart(desk, stories):
    desk.restart()
    assert (count(desk, "held"), count(desk, "unheld")) == ([2, 2], [3, 3])


def test_those_beyond_the_limit_are_still_recorded_closed_and_counted(desk, stories):
    assert len(desk.attempts(state="running")) == 5
    desk.merge(*(story.ended().exited().used().shipped() for story in stories))
    desk.wait(60)
    assert desk.told().count("Succeeded.") == desk.metric("attempts_total") == 5
    assert desk.metric("pods_created_total") == 5
    assert [one.used.cpu_seconds for one in desk.attempts()] == [5] * 5


def test_they_come_back_when_there_is_room(desk, stories):
    desk.merge(*(story.ended().exited() for story in stories[2:]))
    desk.keeper.refill_open()
    assert list_held(desk) == {"t0", "t1"}
    assert (count(desk, "held"), count(desk, "unheld")) == ([2, 2], [0, 0])


def test_a_silent_attempt_is_given_up_though_it_is_not_in_memory(desk):
    desk.restart(max_open=1)
    desk.merge(*(Story(make_attempt(name), "worker").started() for name in "abc"))
    desk.now += ABANDON_SECONDS
    desk.keeper.forget_idle()
    assert len(desk.attempts(state="unknown")) == 3
