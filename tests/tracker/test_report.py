import csv
import io
import random
from datetime import UTC, datetime
from html.parser import HTMLParser
from typing import get_args

import pytest

from podlight.cli.report_views import format_report
from podlight.config.tracker import Prices
from podlight.explain.report import describe_outcome_name
from podlight.model.cause import CauseKind
from podlight.tracker.cost.pricing import price_attempt
from podlight.tracker.report.rendering import render_csv, render_html, write_message
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON
from tests.tracker.helpers import ask_report
from tests.tracker.seeding import (
    COMPANY_INSTALLS,
    DAY,
    HOUR,
    SPOT,
    WEEK,
    charge,
    make_summary,
    seed_company,
)


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def format_iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


def test_any_period_adds_up_to_the_attempts_that_ended_in_it(tmp_path, ledger_url):
    rng = random.Random(3)
    summaries = [
        make_summary(NOON - rng.uniform(0, 9 * DAY), seconds=rng.uniform(1, 9000))
        for _ in range(200)
    ]
    with InProcessExporter(
        tmp_path, ledger_url, tracker={"timezone": "Asia/Kolkata"}
    ) as in_process:
        charge(in_process, summaries)
        for _ in range(12):
            since, until = sorted(NOON - rng.randrange(10 * DAY) for _ in range(2))
            period = ask_report(in_process, since=format_iso(since), until=format_iso(until)).period
            inside = [one for one in summaries if since <= one.ended_at < until]
            cost = sum(sum(price_attempt(one, Prices())) for one in inside)
            assert period.totals.attempts == sum(day.attempts for day in period.days) == len(inside)
            assert period.totals.cost == pytest.approx(cost)


def test_a_day_is_the_time_zones(tmp_path):
    with InProcessExporter(tmp_path, tracker={"timezone": "Pacific/Auckland"}) as in_process:
        charge(in_process, [make_summary(NOON - HOUR / 2)])
        days = ask_report(in_process).period.days
    assert [day.date for day in days if day.attempts] == ["2027-01-03"]


def test_a_task_has_its_runtime_retries_mean_size_and_outcomes(sqlite_exporter):
    hour = {"startup": 0, "seconds": HOUR}
    attempts = [
        make_summary(NOON - DAY, cause="oom_killed", cores=2, gib=4, **hour),
        make_summary(NOON - 3 * HOUR, try_number=2, cores=4, gib=8, node=SPOT, **hour),
    ]
    charge(sqlite_exporter, attempts)
    report = ask_report(sqlite_exporter)
    (task,) = report.tasks
    assert (task.run_seconds, task.retries, task.mean_cores, task.mean_gib) == (2 * HOUR, 1, 3, 6)
    assert task.outcomes == {"success": 1, "failed: oom_killed": 1}
    assert {one.name for one in report.pod_sizes} == {"2 cores, 4 GiB", "4 cores, 8 GiB"}
    assert {one.name for one in report.capacity_types} == {"spot", "on-demand"}
    assert [(one.name, one.log_bytes) for one in report.teams] == [("airflow", 2000)]


def test_an_owners_report_has_the_tasks_that_they_share(in_process):
    owners = {"own": "ann", "shared": "bo, ann", "other": "joanna"}
    charge(
        in_process, [make_summary(NOON - DAY, task, owner=owner) for task, owner in owners.items()]
    )
    assert {row.task_id for row in ask_report(in_process, owner="ann").tasks} == {"own", "shared"}


def test_a_period_that_the_data_does_not_cover_is_partial(tmp_path):
    with InProcessExporter(tmp_path) as in_process:
        charge(in_process, [make_summary(NOON - 20 * DAY), make_summary(NOON + DAY)])
        in_process.now += 8 * DAY
        week, month = ask_report(in_process), ask_report(in_process, month="2027-01")
    assert (week.period.partial, week.previous.partial) == (False, True)
    assert month.period.why_partial == (
        "Recording began on 2 Jan 2027, 12:00. The period is not over."
    )
    assert "Partial." in ParsedHtml(render_html(month)).text
    assert "Partial." not in ParsedHtml(render_html(week)).text


def test_an_empty_week_says_so(sqlite_exporter):
    report = ask_report(sqlite_exporter)
    assert "No attempt ended in this period." in render_html(report)
    assert len(render_csv(report).splitlines()) == 1


def test_a_full_week_adds_up_in_every_table_and_needs_nothing_from_outside(tmp_path):
    with InProcessExporter(tmp_path, installs=COMPANY_INSTALLS) as in_process:
        seed_company(in_process, in_process.now + WEEK - DAY, in_process.now + WEEK + 2 * DAY)
        in_process.now += 2 * WEEK
        report, finance = ask_report(in_process), ask_report(in_process, team="finance")
    totals = report.period.totals
    rows = list(csv.DictReader(io.StringIO(render_csv(report))))
    assert sum(float(row["cost"]) for row in rows) == pytest.approx(totals.cost)
    assert sum(team.cost for team in report.teams) == pytest.approx(totals.cost)
    for shares in (report.outcomes, report.pod_sizes, report.airflow_versions):
        assert sum(share.attempts for share in shares) == totals.attempts
    assert {row.install for row in (*finance.tasks, *finance.components)} == {"payments"}
    assert {one.install for one in finance.advice.sizing} == {"payments"}

    page = ParsedHtml(write_message(report).html)
    change = round(100 * totals.cost / report.previous.totals.cost - 100)
    assert f"▲ {change}% from" in page.text
    assert "Resize ledger.reconcile" in page.text
    assert not page.tags & {"script", "img", "link", "svg", "style"}
    assert not page.attributes & {"src", "href", "background"}


def test_failures_are_in_words_and_oom_kills_get_advice_though_it_costs_money(sqlite_exporter):
    charge(
        sqlite_exporter,
        [make_summary(NOON - DAY + n, cause="oom_killed", cores=0.6) for n in range(40)],
    )
    report = ask_report(sqlite_exporter)
    for text in (ParsedHtml(render_html(report)).text, "\n".join(format_report(report))):
        assert "Give etl.load more memory: costs " in text
        assert "memory limit 4Gi → 6Gi" in text
        assert ": out of memory" in text
        assert "attempts etl load --cause oom_killed --since 2026-12-26 --until 2027-01-03" in text
        assert text.count("oom_killed") == 1


def test_every_cause_has_words():
    for kind in get_args(CauseKind):
        assert describe_outcome_name(f"failed: {kind}") != f"failed: {kind}"


def test_markup_stays_text_in_the_page_and_a_formula_in_csv(tmp_path):
    markup, formula = '<img src="x">\x1b[2J', "=SUM(1,2)"
    names = {"dag": formula, "owner": "\t@cmd", "queue": markup, "airflow_version": markup}
    with InProcessExporter(tmp_path) as in_process:
        charge(in_process, [make_summary(NOON - DAY + n, markup, **names) for n in range(20)])
        report = ask_report(in_process)
    page = ParsedHtml(render_html(report))
    assert "img" not in page.tags
    assert page.text.count('<img src="x">\ufffd') >= 3
    assert "\x1b" not in "".join(format_report(report))
    (row,) = csv.DictReader(io.StringIO(render_csv(report)))
    assert (row["dag_id"], row["owner"]) == (f"'{formula}", "' @cmd")


def test_a_mail_stays_below_the_size_at_which_gmail_cuts_it(tmp_path):
    with InProcessExporter(tmp_path) as in_process:
        charge(in_process, [make_summary(NOON - DAY, f"task_{n}", gib=n + 1) for n in range(300)])
        html = write_message(ask_report(in_process, since="31d")).html
    assert "275 other tasks" in html
    assert len(html.encode()) < 100_000
