"""The facts and the ledgers in `released`, which 457f3ec wrote, open whole.

`ledger-answers.json.gz` is what that version answered from them. Never write these files again:
a later release adds files of its own.
"""

import gzip
import json
from pathlib import Path

import msgspec
import psycopg
import pytest

from podlight.model.facts.reading import read_facts
from tests.support.exporter import InProcessExporter, run_command
from tests.support.ledgers import ledger_url, postgres  # noqa: F401
from tests.tracker.helpers import UNUSED_URL, ask_advice, ask_report, list_posted, run_jobs

RELEASED = Path(__file__).with_name("released")


def unzip(name):
    return gzip.decompress((RELEASED / name).read_bytes())


ANSWERS = json.loads(unzip("ledger-answers.json.gz"))


def assert_contains(found, expected, path=""):
    """Every value of *expected* is in *found*, which may have gained fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{path}.{key}"
            assert_contains(found[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for number, (one, other) in enumerate(zip(found, expected, strict=True)):
            assert_contains(one, other, f"{path}[{number}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-15, abs=1e-12), path
    else:
        assert found == expected, path


def open_exporter(folder, url):
    exporter = InProcessExporter(folder, url, tracker={"routes": {"all": {"url": UNUSED_URL}}})
    exporter.now = ANSWERS["now"]
    return exporter


@pytest.fixture
def upgraded(tmp_path, ledger_url):  # noqa: F811
    if ledger_url:
        with psycopg.connect(ledger_url) as connection:
            connection.execute(unzip("ledger.sql.gz"))
    else:
        (tmp_path / "ledger.db").write_bytes(unzip("ledger.db.gz"))
    with open_exporter(tmp_path, ledger_url) as exporter:
        run_jobs(exporter)
        yield exporter


def send(exporter, lines):
    facts, skipped = read_facts(lines, exporter.now)
    assert (len(facts), +skipped) == (len(lines.splitlines()), {})
    exporter.merge(msgspec.defstruct("Sent", ["facts"])(facts))


def assert_has_the_attempts(exporter, folder):
    (config := folder / "podlight.yaml").write_text(json.dumps(exporter.config))
    done = run_command("attempts", "--json", "--limit", 100, "--config", config)
    assert done.returncode == 0, done.stderr

    def order(attempts):
        return sorted(attempts, key=lambda one: (one["task_id"], one["run_id"], one["try_number"]))

    assert_contains(order(json.loads(done.stdout)), order(ANSWERS["attempts"]))


def assert_has_the_counters(exporter):
    for name, labels, value in ANSWERS["counters"]:
        found = exporter.metric(name.removeprefix("podlight_"), **dict(labels))
        assert found == pytest.approx(value), (name, labels)


def test_the_ledger_keeps_its_attempts(upgraded, tmp_path):
    assert_has_the_attempts(upgraded, tmp_path)


def test_the_ledger_keeps_its_counters_and_counts_no_repeated_fact(upgraded):
    assert_has_the_counters(upgraded)
    counted = upgraded.metric("attempts_total")
    send(upgraded, unzip("facts.jsonl.gz"))
    for _ in range(2):
        run_jobs(upgraded, 130)
    assert upgraded.metric("attempts_total") == counted
    assert len(upgraded.attempts(limit=100)) == len(ANSWERS["attempts"])


def test_the_ledger_keeps_its_costs_and_samples(upgraded):
    report = msgspec.to_builtins(ask_report(upgraded, since="2027-01-02", until="2027-01-03"))
    expected = ANSWERS["report"]
    for part in ("totals", "days"):
        assert_contains(report["period"][part], expected["period"][part], part)
    for part in ("tasks", "components", "teams", "outcomes", "pod_sizes", "capacity_types"):
        found, wanted = (
            sorted(rows, key=lambda row: (row.get("name", ""), row.get("task_id", "")))
            for rows in (report[part], expected[part])
        )
        assert_contains(found, wanted, part)
    (sizing,) = [one for one in ask_advice(upgraded).sizing if one.task_id == "hourly"]
    assert (sizing.samples, sizing.peak_mib) == (22, 200)


def test_waiting_messages_are_kept_and_none_is_written_again(upgraded):
    send(upgraded, unzip("facts.jsonl.gz"))
    for _ in range(2):
        run_jobs(upgraded, 130)
    for install, lines in ANSWERS["closing_lines"].items():
        assert sorted(upgraded.closing_lines(f"{install}/local", costs=True)) == sorted(lines)
    assert [message.title for message in list_posted(upgraded)] == ANSWERS["notices"]


def test_waiting_closing_lines_are_delivered_once(upgraded):
    for _ in range(2):
        upgraded.now += 60
        upgraded.run_jobs("lines_outbox")
        upgraded.process.dispatchers[0].finish(60)
    waiting = sum(map(len, ANSWERS["closing_lines"].values()))
    assert upgraded.metric("closing_lines_total", outcome="sent") == waiting
    assert upgraded.metric("outbox_messages", channel="lines") == 0


def test_repeated_facts_change_no_cost(upgraded):
    def read_costs():
        report = ask_report(upgraded, since="2027-01-02", until="2027-01-03")
        return [upgraded.metric("task_cost_total"), sum(row.cost for row in report.tasks)]

    before = read_costs()
    send(upgraded, unzip("facts.jsonl.gz"))
    upgraded.wait(130)
    assert read_costs() == pytest.approx(before)


def test_an_attempt_that_ran_through_the_upgrade_ends_and_is_counted_once(upgraded):
    counted = upgraded.metric("attempts_total", state="success")
    upgraded.now += 100
    send(upgraded, (RELEASED / "later-facts.jsonl").read_bytes())
    for _ in range(2):
        run_jobs(upgraded, 130)
    (attempt,) = upgraded.attempts(task_id="running")
    assert (attempt.state, attempt.duration, attempt.log.state) == ("success", 393, "complete")
    assert upgraded.metric("attempts_total", state="success") == counted + 1


def test_an_old_agents_facts_give_the_same_attempts(tmp_path):
    with open_exporter(tmp_path, "") as exporter:
        send(exporter, unzip("facts.jsonl.gz"))
        assert_has_the_attempts(exporter, tmp_path)
