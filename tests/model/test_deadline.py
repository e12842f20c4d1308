"""Deadlines as users type them, and when they fall due."""

from datetime import UTC, datetime

import pytest

from podlight.model.deadline import DeadlineRule, parse_tag


@pytest.mark.parametrize(
    ("tag", "rule"),
    [
        ("deadline=6:30", DeadlineRule("by", 23400)),
        (" Deadline: 06:30 Sat, sun-MON UTC", DeadlineRule("by", 23400, "", (0, 5, 6), "UTC")),
        ("deadline.group.load=1h30m", DeadlineRule("within", 5400, "group.load")),
        ("max_age = 1.5 d", DeadlineRule("max_age", 129600)),
        ("deadlines", None),
        ("deadline", None),
    ],
)
def test_a_tag_is_read(tag, rule):
    assert parse_tag(tag) == rule


@pytest.mark.parametrize(
    "text", ["", "6", "24:00", "0m", "99d", "06:30 Mars/Base", "06:30 ../x", "06:30 Europe", "6pm"]
)
def test_a_wrong_tag_is_refused(text):
    with pytest.raises(ValueError, match=r"such as|must be"):
        parse_tag(f"deadline={text}")


def test_a_time_of_day_follows_the_local_clock_and_its_days():
    rule, at = parse_tag("deadline=06:30 fri-mon Europe/Berlin"), datetime(2027, 3, 27, tzinfo=UTC)
    due = []
    for _ in range(4):
        at = datetime.fromtimestamp(rule.find_next(at.timestamp(), UTC), UTC)
        due.append(f"{at:%d %H:%M}")
    assert due == ["27 05:30", "28 04:30", "29 04:30", "02 04:30"]
