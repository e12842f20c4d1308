"""What is usual for a task, and the finish estimate, on seeded histories."""

import random
from datetime import UTC, datetime, timedelta
from statistics import mean
from zoneinfo import ZoneInfo

from podlight.model.baseline import Measurement, estimate_range, is_slow
from tests.benchmarks.baselines import score_finish, score_slowdowns

BERLIN = ZoneInfo("Europe/Berlin")


def list_told(seconds, step=timedelta(1), count=100, zone=UTC):
    """The times of the runs that are called slow. *seconds* takes a run's number and time."""
    history, told = [], []
    for number in range(count):
        moment = datetime(2027, 2, 2, 0, 30, tzinfo=zone) + number * step
        at, took = moment.timestamp(), seconds(number, moment)
        if (usual := estimate_range(history, at, zone)) and is_slow(took, usual):
            told.append(f"{moment:%m-%d %H}")
        history.append(Measurement(at, took))
    return told


def test_threefold_slowdowns_are_told_and_ordinary_attempts_are_not():
    """One shape has too few slowdowns here to be scored alone: `make bench-baselines` does that."""
    shapes = "steady", "noisy", "weekly", "drifting up"
    found, false = zip(*(score_slowdowns(shape, tasks=8) for shape in shapes), strict=True)
    assert mean(found) >= 0.95
    assert max(false) < 0.01


def test_only_the_first_long_monday_is_told_and_a_monday_that_is_longer_still():
    def seconds(number, moment):
        return (1500 if number == 69 else 500) if moment.weekday() == 0 else 100

    assert list_told(seconds, zone=BERLIN) == ["02-08 00", "04-12 00"]


def test_the_last_day_of_the_month_is_learned():
    told = list_told(lambda _, at: 900 if (at + timedelta(1)).day == 1 else 100, count=160)
    assert told == ["02-28 00", "03-31 00"]


def test_an_hour_that_is_always_long_is_learned_across_a_change_of_the_clocks():
    told = list_told(lambda _, at: 900 if at.hour == 12 else 100, timedelta(hours=6), 240, BERLIN)
    assert told == ["02-03 12"]


def test_a_return_to_the_old_duration_is_told_after_a_lasting_gain():
    assert list_told(lambda number, _: 100 if 40 <= number != 46 else 400) == ["03-20 00"]


def test_a_task_that_often_has_work_to_do_is_left_alone():
    rng = random.Random(1)
    told = [list_told(lambda *_: 600 if rng.random() < 0.35 else 20) for _ in range(5)]
    assert mean(map(len, told)) < 5, "of about 33 long runs"


def test_the_finish_estimate_has_half_the_error_of_the_mean_from_mid_run_on():
    assert mean(score_finish("noisy", dags=4, runs=6).values()) <= 0.5
