"""The tracker in a real exporter, and its commands."""

import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from podlight.tracker.storage import write_time
from tests.support.exporter import InProcessExporter, run_command, run_exporter
from tests.support.facts import PodFacts, make_attempt
from tests.support.waiting import wait_for
from tests.tracker.seeding import DAY, HOUR, WEEK, charge, make_summary

FAILED = "airflow: etl.{} failed"


def fail(task):
    pod = PodFacts(make_attempt(task), start=time.time() - 20)
    return pod.whole("failed", error_type="ValueError", error="<b>bad</b> row").facts


def test_mail_and_a_webhook_get_each_notice_and_the_report_once_across_a_restart(
    tmp_path, mailbox, webhook
):
    (secret := tmp_path / "url").write_text(mailbox.address())
    # Never while the test runs, unless it was missed.
    due = time.gmtime(time.time() - HOUR)
    report = {"report": True, "schedule": f"{due.tm_min} {due.tm_hour} * * *"}
    routes = {
        "mail": {"url_file": str(secret), **report},
        "hook": {"url": webhook.address(), **report},
    }
    tracker = {"routes": routes, "gather_seconds": 0}

    def count_sent():
        return exporter.metric("tracker_messages_total", outcome="sent")

    with run_exporter(tmp_path, tracker=tracker) as exporter:
        exporter.send(fail("first"))
        wait_for(lambda: count_sent() == 2)
        mailbox.stop()
        exporter.send(fail("second"))
        wait_for(lambda: count_sent() == 3 and "route mail" in exporter.output())
        exporter.stop()
        with (
            InProcessExporter(tmp_path / "state") as in_process,
            in_process.ledger.write() as transaction,
        ):
            for name in routes:
                write_time(transaction, f"report/{name}", time.time() - 3 * WEEK)
        mailbox.start()
        exporter.start()
        wait_for(lambda: count_sent() == 3)
        exporter.stop()
        exporter.start()
        exporter.send(fail("third"))
        wait_for(lambda: len(mailbox.mails) >= 4 and len(webhook.posts) >= 4)

    first, second, third = map(FAILED.format, ("first", "second", "third"))
    titles = [first, second, "Airflow report for all installs: about 0.00 USD (partial)", third]
    assert mailbox.subjects() == webhook.titles() == titles
    assert "ValueError: <b>bad</b> row" in mailbox.mails[0].get_content()
    assert "<h1" in mailbox.mails[2].get_body("html").get_content()
    assert "Estimated cost" in webhook.posts[2]["message"]


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    """An exporter with two installs, and a token for one of them."""
    folder = tmp_path_factory.mktemp("seeded")
    (folder / "tokens").mkdir()
    (folder / "tokens" / "ml").write_text("ml-token")
    with InProcessExporter(folder / "state") as in_process:
        starts = [time.time() - DAY + 600 * n for n in range(24)]
        charge(
            in_process,
            [make_summary(at, one, install=one) for at in starts for one in ("ml", "pay")],
        )
    with run_exporter(folder, exporter={"install_tokens_dir": str(folder / "tokens")}) as exporter:
        yield exporter


def from_laptop(exporter, *arguments):
    env = {"PODLIGHT_EXPORTER__URL": exporter.url, "PODLIGHT_EXPORTER__TOKEN": "ml-token"}
    return run_command(*arguments, env=env)


@pytest.mark.xdist_group("tracker")
class TestCommands:
    def test_a_laptop_gets_its_own_installs_report(self, seeded):
        report = json.loads(from_laptop(seeded, "report", "--json").stdout)
        assert [row["task_id"] for row in report["tasks"]] == ["ml"]
        assert "pay" not in json.dumps(report)

    def test_a_laptop_gets_its_own_installs_advice(self, seeded):
        printed = from_laptop(seeded, "advise").stdout
        assert "[ml] Resize etl.ml: saves" in printed
        assert 'requests={"cpu": "600m", "memory": "1248Mi"}' in printed
        assert "pay" not in printed

    @pytest.mark.parametrize("path", ["/v1/report", "/v1/advice"])
    def test_other_installs_are_refused(self, seeded, path):
        assert seeded.request("GET", path).status == 401
        assert seeded.request("GET", f"{path}?install=pay", "ml-token").status == 403

    def test_a_wrong_period_gets_one_line(self, seeded):
        done = from_laptop(seeded, "report", "--month", "March")
        assert done.returncode == 1
        assert done.stderr.endswith("--month must look like 2027-03, not 'March'\n")

    def test_a_wrong_name_gets_one_line(self, seeded):
        done = from_laptop(seeded, "advise", "--team", "typo")
        assert done.returncode == 1
        assert done.stderr.endswith("400: install ml does not have the team 'typo'\n")

    def test_an_empty_report_says_so_and_a_dash_is_standard_output(self, seeded):
        done = from_laptop(seeded, "report", "--month", "2001-01", "--format", "csv", "-o", "-")
        assert done.stderr == "podlight: nothing ran in that period for install ml\n"
        assert done.stdout.count("\n") == 1

    def test_a_file_is_not_given_another_format_than_its_name_says(self, seeded, tmp_path):
        assert "not pdf" in from_laptop(seeded, "report", "-o", tmp_path / "week.pdf").stderr

    def test_an_installed_wheel_writes_the_report_from_the_ledger(self, seeded, tmp_path):
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
        with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
            wheel.extractall(tmp_path)
        page = tmp_path / "week.html"
        # `python -m` looks in the working folder before it looks at the editable install.
        done = run_command("report", "--config", seeded.config_file, "-o", page, cwd=tmp_path)
        assert done.stdout == f"Wrote the report to {page}\n", done.stderr
        assert all(f"<b>{task}</b>" in page.read_text() for task in ("ml", "pay"))
        assert (tmp_path / "podlight/tracker/report/templates/report.html").exists()
