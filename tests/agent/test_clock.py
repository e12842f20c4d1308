import pytest

from podlight.agent.clock import SteadyClock

START = 1_798_891_200


def run(errors):
    """Return how far off timers and timestamps are in each second, as the wall clock is off."""
    state = {"elapsed": 0, "error": errors[0]}
    clock = SteadyClock(lambda: START + state["elapsed"] + state["error"], lambda: state["elapsed"])
    timers, stamps = set(), []
    for elapsed, error in enumerate(errors):
        state.update(elapsed=elapsed, error=error)
        clock.follow_wall()
        timers.add(clock.now() - elapsed)
        stamps.append(clock.to_wall(clock.now()) - START - elapsed)
    assert len(timers) == 1
    return stamps


@pytest.mark.parametrize("error", [86_400 * 365, -3600])
def test_two_seconds_of_a_wrong_clock_change_nothing(error):
    assert set(run([0, error, error, *[0] * 20, error, error, 0])) == {0}


@pytest.mark.parametrize("error", [86_400 * 365, -3600])
def test_timestamps_follow_a_clock_that_is_put_right(error):
    assert run([error] + [0] * 20) == [error] * 11 + [0] * 10
