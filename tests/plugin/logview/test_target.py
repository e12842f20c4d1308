from datetime import UTC, datetime, timedelta

import pytest

from podlight_airflow.logview.target import LogTarget, find_start, to_nanoseconds
from tests.stores.sample import ATTEMPT

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
NOW = to_nanoseconds(NOON)


def before(**span):
    return NOON - timedelta(**span)


@pytest.mark.parametrize(
    ("known", "due", "earliest"),
    [
        ([None], None, NOON),
        ([NOON, None, before(hours=3)], None, before(hours=3)),
        ([NOON], before(days=2), before(days=2)),
        ([NOON], before(days=900), before(days=7)),
    ],
)
def test_the_search_starts_a_little_before_the_earliest_date_that_matters(known, due, earliest):
    assert find_start(known, due, NOW) == to_nanoseconds(earliest - timedelta(minutes=5))


def test_the_search_for_an_old_attempt_ends_soon_after_it():
    ended = to_nanoseconds(before(days=30))
    target = LogTarget("default", "airflow", ATTEMPT, ended - 1, ended, is_live=False)
    assert target.find_end("task", NOW) == to_nanoseconds(before(days=30, hours=-1))
    assert target.find_end("exporter", NOW) == to_nanoseconds(before(days=23))
    assert target._replace(ended=None).find_end("task", NOW) > NOW
