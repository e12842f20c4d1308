from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from podlight.model.query import InvalidRequest
from podlight.tracker.periods import find_previous, parse_period
from podlight.tracker.report.schedule import find_due
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON
from tests.tracker.helpers import UNUSED_URL, list_posted, run_jobs
from tests.tracker.seeding import DAY, HOUR, WEEK, charge, make_summary

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


def list_due(schedule, since, days):
    """As an exporter finds them that looks every ten minutes."""
    sent_at, periods = at(since), []
    for now in range(int(sent_at), int(sent_at + days * DAY), 600):
        if period := find_due(schedule, sent_at, now, BERLIN):
            periods.append(period)
            sent_at = period.until
    return periods


def test_weekly_reports_keep_their_hour_and_leave_no_gap_when_the_clock_changes():
    first, second = list_due("0 8 * * mon", "2027-03-20", 10)
    assert (first.until, second.until) == (at("2027-03-22T08:00"), at("2027-03-29T08:00"))
    assert second.since == first.until == second.until - WEEK + HOUR


@pytest.mark.parametrize("saturday", ["2027-03-27", "2027-10-30"])
def test_a_time_that_the_clock_skips_or_repeats_comes_once(saturday):
    (period,) = list_due("30 2 * * sun", saturday, 3)
    sunday = datetime.fromisoformat(saturday) + timedelta(days=1)
    assert datetime.fromtimestamp(period.until, BERLIN).date() == sunday.date()


def test_a_monthly_schedule_reports_the_month():
    period = find_due("0 0 1 * *", at("2027-02-10"), at("2027-03-02"), BERLIN)
    assert period == (at("2027-02-01"), at("2027-03-01"))


def test_after_an_outage_one_report_goes_out_to_each_route_with_its_own_tasks(tmp_path):
    route = {"url": UNUSED_URL, "report": True}
    routes = {"all": route, "ann": {**route, "owners": ["ann"]}}
    with InProcessExporter(tmp_path, tracker={"routes": routes}) as in_process:
        run_jobs(in_process, HOUR)
        assert list_posted(in_process) == []
        charge(
            in_process, [make_summary(NOON + 12 * DAY, who, owner=who) for who in ("ann", "bob")]
        )
        in_process.now += 20 * DAY
        for _ in range(2):
            in_process.restart()
            run_jobs(in_process, 60)
        (whole,), (own,) = list_posted(in_process), list_posted(in_process, "ann")
    assert whole.lines[0].text == "11 Jan 2027, 08:00 to 18 Jan 2027, 08:00 (UTC)"
    assert ("<b>bob</b>" in whole.html, "<b>bob</b>" in own.html) == (True, False)
    assert own.title == "Airflow report for owner ann: about 0.02 USD"


def test_a_month_is_compared_with_the_month_before():
    march = parse_period("", "", "2027-03", NOON, BERLIN)
    assert march == (at("2027-03-01"), at("2027-04-01"))
    assert find_previous(march, BERLIN) == (at("2027-02-01"), at("2027-03-01"))


def test_a_period_is_the_last_seven_days_unless_it_is_given():
    assert parse_period("", "", "", NOON, BERLIN) == (NOON - WEEK, NOON)
    assert parse_period("3d", "90m", "", NOON, BERLIN) == (NOON - 3 * DAY, NOON - 5400)
    assert parse_period("2027-01-01", "2027-01-02T12:00Z", "", 0, BERLIN) == (
        at("2027-01-01"),
        NOON,
    )


@pytest.mark.parametrize(
    "options",
    [
        ("soon", "", ""),
        ("0001-01-01", "", ""),
        ("9999d", "", ""),
        ("1d", "2d", ""),
        ("", "", "2027-13"),
        ("1d", "", "2027-01"),
    ],
)
def test_a_wrong_period_is_refused(options):
    with pytest.raises(InvalidRequest):
        parse_period(*options, NOON, BERLIN)
