"""A run as a part of the attempt that started it, and in the totals."""

import csv
import io

import pytest

from podlight.cli.report_views import format_report
from podlight.tracker.report.rendering import render_csv, render_html
from podlight.tracker.run_requests import RunRequest
from tests.support.facts import PodFacts
from tests.tracker.helpers import ask_report, run_jobs

TASK = {"dag_id": "etl", "task_id": "load"}


def report_all(exporter, **scope):
    run_jobs(exporter, 2 * 3600)
    run_jobs(exporter, 600)
    return ask_report(exporter, since="3d", **scope)


def test_the_closing_line_waits_for_the_runs_end_to_be_read(glue, track):
    exporter = track()
    run = glue.add_run("sales", "RUNNING", seconds=0)
    task = exporter.start_task(run)
    exporter.poll(900)
    glue.end_run(run, "FAILED", ExecutionTime=864, ErrorMessage="No space left")
    exporter.end_task(task, "failed")
    exporter.wait(7)
    assert exporter.closing_lines()
    assert not exporter.glue_lines(), "the ledger still has it as running"
    exporter.poll(3)
    (line,) = exporter.glue_lines()
    assert (
        "Glue job sales failed: ran 14 min 24 s, waited 40.6 s; 10 G.1X workers; about 1.06 USD. "
        "Error: No space left. https://console.aws.amazon.com/"
    ) in line
    assert exporter.section(**TASK).from_log
    exporter.run_jobs("runs")
    explained = exporter.ask(RunRequest(dag_id="etl"))
    assert explained.cost == pytest.approx(1.056, abs=0.02)
    assert explained.critical_path[0].jobs == (line[line.index("Glue job") : line.index(" Error")],)


def test_a_run_left_going_is_called_out_and_then_charged_to_its_task(glue, track):
    exporter = track()
    run = glue.add_run("sales", "RUNNING", seconds=0)
    exporter.end_task(exporter.start_task(run), "failed")
    exporter.poll(10)
    exporter.poll(600)
    (line,) = exporter.glue_lines()
    assert "left running after the task ended. To stop it: aws glue batch-stop-job-run" in line
    glue.end_run(run, ExecutionTime=900)
    exporter.poll()
    assert "It was left running for 10 min" in exporter.glue_lines()[1]
    assert report_all(exporter).tasks[0].glue == pytest.approx(1.10)


def test_a_run_that_spans_tries_is_charged_once(glue, track, ledger_url):
    exporter = track(ledger_url)
    run = glue.add_run("sales", "RUNNING", seconds=0)
    exporter.end_task(exporter.start_task(run), "failed")
    exporter.poll(400)
    second = exporter.start_task(run, try_number=2)
    exporter.poll(400)
    glue.end_run(run, ExecutionTime=900)
    exporter.end_task(second)
    exporter.poll(10)
    assert "Try 2 reattached to it" in exporter.section(**TASK, try_number=1).sentences[0]
    assert "Try 1 started it" in exporter.section(**TASK, try_number=2).sentences[0]
    report = report_all(exporter)
    assert (report.period.totals.glue, report.tasks[0].attempts) == (pytest.approx(1.10), 2)
    assert exporter.metric("cost_total", part="glue") == pytest.approx(1.10)


def test_glues_own_retry_belongs_to_the_same_attempt(glue, track):
    exporter = track()
    first = glue.add_run("sales", "FAILED", seconds=60)
    exporter.end_task(exporter.start_task(first), "failed")
    exporter.poll(1000)
    glue.add_run("sales", Attempt=1, PreviousRunId=first["Id"])
    exporter.poll()
    assert [run.retry for run in exporter.section(**TASK).data] == [0, 1]


def test_a_claim_that_comes_late_moves_the_charge(glue, track):
    exporter = track(account={"install": "airflow"})
    run = glue.add_run("sales", seconds=900)
    exporter.poll()
    assert exporter.runs()[0].attempt is None
    exporter.end_task(exporter.start_task(run))
    exporter.poll(10)
    report = report_all(exporter)
    assert (report.tasks[0].glue, report.tasks[0].owner) == (pytest.approx(1.10), "ann")
    assert (report.period.totals.glue, report.glue.jobs[0].cost_outside_tasks) == (1.10, 0)


@pytest.mark.parametrize(
    ("account", "age", "started"),
    [({"install": "airflow"}, 0, False), ({}, 0, True), ({}, 3600, False)],
    ids=["another install's account", "another install's run", "a run that began long before"],
)
def test_a_task_cannot_take_or_read_a_run_by_its_own_claim(glue, track, account, age, started):
    exporter = track(account=account)
    run = glue.add_run("sales", "RUNNING", seconds=age)
    if started:
        exporter.start_task(run)
        exporter.poll(5)
        exporter.now -= 60  # So the other claim is dated before this one.
    other = exporter.start_task(run, install="other")
    exporter.now += 100
    glue.end_run(run, "FAILED", ErrorMessage="private")
    exporter.end_task(other)
    exporter.poll()
    assert not exporter.runs(install="other")
    assert not exporter.glue_lines("other")
    section = exporter.section(**TASK, install="other")
    assert (section.data, section.rows) == ([], [])
    assert section.sentences[0].endswith("has not been read from AWS for this task.")
    assert not report_all(exporter, install="other").glue.jobs


def test_totals_add_up_across_tasks_components_and_jobs(glue, track):
    exporter = track(account={"install": "airflow"})
    scheduler = PodFacts(role="worker", start=exporter.now)
    scheduler.pod["metadata"]["labels"] = {"tier": "airflow", "component": "scheduler"}
    task = exporter.start_task(glue.add_run("sales", seconds=900))
    glue.add_run("sales", "FAILED", seconds=1800, Attempt=1)
    glue.add_run("=<b>", seconds=360, ExecutionClass="FLEX", GlueVersion="5.0")
    exporter.poll(1000)
    exporter.end_task(task)
    exporter.merge(scheduler.up().exited(1000).deleted(1001))
    report = report_all(exporter)
    totals, jobs = report.period.totals, report.glue.jobs

    assert [(one.job, one.runs, one.retries) for one in jobs] == [("sales", 2, 1), ("=<b>", 1, 0)]
    assert totals.glue == pytest.approx(1.10 + 2.20 + 0.29) == sum(one.cost for one in jobs)
    parts = {
        "task_cost_total": sum(one.cost for one in report.tasks),
        "component_cost_total": sum(one.cost for one in report.components),
    }
    outside = sum(one.cost_outside_tasks for one in jobs)
    assert all(parts.values())
    assert [one.component for one in report.components] == ["scheduler"]
    assert {name: exporter.metric(name) for name in parts} == pytest.approx(parts)
    assert exporter.metric("glue_cost_total", started_by="other") == pytest.approx(outside)
    rows = csv.DictReader(io.StringIO(render_csv(report)))
    for total in (
        sum(parts.values()) + outside,
        totals.used
        + totals.idle
        + totals.startup
        + totals.failed
        + totals.components
        + totals.glue,
        sum(one.cost for one in report.teams),
        sum(one.cost for one in report.period.days),
        sum(float(row["cost"]) for row in rows),
        exporter.metric("cost_total"),
    ):
        assert total == pytest.approx(totals.cost)
    assert report.glue.execution_classes == {"STANDARD": 2, "FLEX": 1}
    assert "=&lt;b&gt;" in render_html(report)
    assert "Runs by Glue version: 4.0 (2), 5.0 (1)." in "\n".join(format_report(report))

    assert [run.job for run in exporter.runs(dag_ids=("etl", ""))] == ["sales"]
    assert [(one.job, one.runs) for one in report_all(exporter, dag_ids=("etl",)).glue.jobs] == [
        ("sales", 1)
    ]


def test_advice_is_given_only_where_the_runs_support_it(glue, track):
    exporter = track()
    glue.add_run("once")
    glue.add_run("old", seconds=60, NumberOfWorkers=6, GlueVersion="1.0")
    glue.add_job("shell", "pythonshell", GlueVersion="1.0")
    for hour in range(3):
        glue.add_run("fixed", seconds=3600, ago=hour * 3600)
        glue.add_run("shell", MaxCapacity=1.0)
        glue.add_run("large", WorkerType="G.4X", DPUSeconds=100.0)
        glue.add_run("changed", ago=3600)
    glue.add_run("changed", ExecutionClass="FLEX", DPUSeconds=100.0)
    exporter.poll()
    assert [(one.job, one.kind, one.saving) for one in report_all(exporter).glue.advice] == [
        ("fixed", "flex", pytest.approx(30 * 0.15)),
        ("old", "version", pytest.approx(0.9 * 0.44)),
        ("fixed", "auto_scaling", None),
    ]
