"""Runs, from their tasks' facts through the ledger to their answers."""

import json

import pytest
import sqlalchemy as sa

from podlight.cli.report_views import format_report
from podlight.cli.run_views import format_run
from podlight.ledger import runs as stored
from podlight.model.facts import Fact
from podlight.model.facts.run import DagLink, GraphEntry, GraphPart, RunRow
from podlight.model.query import InvalidRequest
from podlight.tracker.report.rendering import render_html
from podlight.tracker.requests import ReportRequest
from tests.support.exporter import InProcessExporter, run_command
from tests.support.facts import NOON, PodFacts, make_attempt
from tests.support.runs import RunFacts, explain_run, list_runs, merge_runs

ETL = {"extract": "", "side": "", "load": "extract", "publish": "load side"}
HOUR = 3600


def make_etl(number, load=60, node=1, **options):
    run = RunFacts(ETL, f"r{number}", options.pop("start", NOON + (number - 9) * HOUR), **options)
    run.task("side", 1, 30)
    at = run.task("load", run.task("extract", 1) + 1, load)
    run.end = run.task("publish", at + 1, node=node)
    return run


def list_steps(explanation):
    assert sum(step.seconds for step in explanation.critical_path) == pytest.approx(
        explanation.seconds
    )
    for step in explanation.critical_path:
        assert sum(step.phases.values()) == pytest.approx(step.seconds)
    return [step.task_id for step in explanation.critical_path]


def add_row(run, at, state, **times):
    times = {name: run.start + seconds for name, seconds in times.items()}
    row = RunRow(dag_id=run.dag, run_id=run.run, state=state, **times)
    run.facts.append(Fact(install=run.install, at=run.start + at, body=row))


def test_a_late_run_names_the_tasks_and_phases_that_made_it_late(in_process):
    merge_runs(in_process, *map(make_etl, range(5)), make_etl(5, load=60 + 31 * 60, node=361))
    explanation = explain_run(in_process)

    assert explanation.answer == (
        "Finished 37 min later than usual. `load` took 31 min longer; "
        "`publish` waited 6 min 1 s for a node."
    )
    assert list_steps(explanation) == ["extract", "load", "publish"]
    last = explanation.critical_path[-1]
    assert last.phases == {"scheduler": 1, "node": 361, "image_pull": 1, "boot": 2, "execution": 10}
    assert (last.usual_seconds, explanation.cost > 0) == (15, True)
    latest, *earlier = list_runs(in_process)
    assert (latest.run_id, latest.usual_seconds, latest.late_seconds) == ("r5", 95, 37 * 60)
    assert [run.usual_seconds for run in earlier] == [95, 95, None, None, None]
    assert list_runs(in_process, late=True) == [latest]
    assert explain_run(in_process, run_id="r4").answer == (
        "Finished in 1 min 35 s; it usually takes 1 min 35 s. The longest part: `load` took 1 min."
    )


def test_many_small_delays_of_one_kind_are_added_up(sqlite_exporter):
    tasks = {f"t{number}": f"t{number - 1}" if number else "" for number in range(12)}
    runs = [RunFacts(tasks, f"r{number}", NOON + (number - 9) * HOUR) for number in range(4)]
    for run in runs:
        at = 0
        for name in tasks:
            at = run.task(name, at + 1, node=21 if run is runs[-1] else 1)
    merge_runs(sqlite_exporter, *runs)

    assert explain_run(sqlite_exporter).answer == (
        "Finished 4 min later than usual. 12 tasks together waited 4 min longer for a node."
    )


def test_the_report_has_the_late_runs_and_why_the_worst_was_late(in_process):
    merge_runs(in_process, *map(make_etl, range(4)), make_etl(4, load=660), make_etl(5, node=121))
    with in_process.ledger.read() as connection:
        report = ReportRequest().answer(connection, in_process.settings, in_process.now)
        hidden = ReportRequest(dag_ids=()).answer(connection, in_process.settings, in_process.now)

    assert [(dag.late_seconds, dag.worst_run_id) for dag in report.late_dags] == [(720, "r4")]
    assert not hidden.late_dags
    for text in (render_html(report), "\n".join(format_report(report))):
        assert "2 of 6 runs late. The worst: Finished 10 min later than usual." in text
        assert "podlight explain etl --run r4" in text


def test_runs_are_counted_once(sqlite_exporter):
    runs = [make_etl(n, 600 if n == 3 else 60, start=NOON + 60 + n * HOUR) for n in range(4)]
    sqlite_exporter.now += 5 * HOUR
    facts = sqlite_exporter.merge(*runs)
    for _ in range(2):
        sqlite_exporter.run_jobs("runs")
        sqlite_exporter.ingest.commit(facts)
        sqlite_exporter.wait(600)

    assert sqlite_exporter.metric("runs_total", dag_id="etl", state="success") == 4
    assert sqlite_exporter.metric("late_runs_total") == 1
    assert sqlite_exporter.metric("late_run_seconds_total") == 540


def test_a_run_that_is_always_long_on_its_weekday_is_not_late(sqlite_exporter):
    days = [
        make_etl(n, 900 if n % 7 == 0 else 60, start=NOON + (n - 23) * 86400) for n in range(23)
    ]
    days[22] = make_etl(22, 900, start=NOON - 86400)
    merge_runs(sqlite_exporter, *days)

    assert [run.run_id for run in list_runs(sqlite_exporter, late=True)] == ["r22", "r7"]


def test_a_failed_run_names_its_first_failure_and_what_that_blocked(sqlite_exporter):
    tasks = ETL | {"done": ("publish", {"kind": "empty"})}
    run = RunFacts(tasks | {"clean": ("load", {"trigger_rule": "all_done"})})
    at = run.task("load", run.task("extract", 1), 5, "up_for_retry")
    at = run.task("load", at + 30, 5, "failed", try_number=2, error_type="KeyError", error="'id'")
    run.task("side", 1, 200, "failed")
    run.task("clean", at + 1)
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert explanation.answer == (
        "Failed after 3 min 25 s. `load` was the first of 2 to fail, on try 2, "
        "and blocked `publish` and `done`."
    )
    assert explanation.failure.outcome == "Failed: KeyError: 'id'."


def test_a_retry_is_on_the_path_with_its_delay(sqlite_exporter):
    run = RunFacts(ETL, "retried", NOON - HOUR)
    run.task("side", 1)
    at = run.task("load", run.task("extract", 1) + 1, 20, "up_for_retry")
    merge_runs(sqlite_exporter, *map(make_etl, range(3)), run)
    assert explain_run(sqlite_exporter).run.state == "running"
    run.task("publish", run.task("load", at + 300, 60, try_number=2) + 1)
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert list_steps(explanation) == ["extract", "load", "load", "publish"]
    assert explanation.phases["retry_delay"] == 300
    assert explanation.answer.endswith("`load` lost 5 min 25 s to 1 failed attempt.")


def test_a_deferred_task_s_wait_is_its_own_phase(sqlite_exporter):
    run = RunFacts({"wait": ""})
    run.task("wait", run.task("wait", 1, 2, "deferred") + 500, 3)
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert list_steps(explanation) == ["wait"]
    assert (explanation.phases["deferred"], explanation.phases["node"]) == (500, 2)


def test_a_wait_for_a_slot_is_told_from_the_scheduler_s(in_process):
    mapped = RunFacts({"work": ("", {"mapped_by": "work"})}, dag="mapped")
    at = 0
    for index in range(3):
        at = mapped.task("work", at + 1, 100, map_index=index)
    holder, pooled = RunFacts({"a": ""}, dag="holder"), RunFacts({"a": ""}, dag="pooled")
    pooled.task("a", holder.task("a", 0, 96, pool="gpu") + 2, pool="gpu")
    idle = RunFacts({"a": ""}, dag="idle")
    idle.task("a", 102)
    merge_runs(in_process, mapped, holder, pooled, idle)

    waits = {
        dag: [explain_run(in_process, dag).phases.get(name) for name in ("pool", "scheduler")]
        for dag in ("mapped", "pooled", "idle")
    }
    assert waits == {"mapped": [210, 1], "pooled": [100, 2], "idle": [None, 102]}


def test_the_database_gives_the_run_s_end_and_the_waits_before_a_pod(sqlite_exporter):
    run = RunFacts({"load": ""})
    run.task("load", 100)
    times = {"run_started_at": 0, "scheduled_at": 2, "queued_at": 70}
    run.facts += PodFacts(make_attempt(), start=run.start).row(71, "queued", **times).facts
    add_row(run, 1, "running", started_at=0)
    merge_runs(sqlite_exporter, run)
    assert list_runs(sqlite_exporter)[0].state == "running"
    add_row(run, 125, "failed", started_at=0, ended_at=120)
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert (explanation.run.state, list_runs(sqlite_exporter)[0].duration_seconds) == (
        "failed",
        120,
    )
    assert [explanation.phases[name] for name in ("scheduler", "pool", "queue")] == [8, 68, 30]


def test_a_run_ends_at_once_when_a_branch_has_skipped_the_rest(sqlite_exporter):
    tasks = {"check": "", "load": "check", "done": ("load", {"kind": "empty"})}
    skipping, waiting = RunFacts(tasks, "skipping"), RunFacts(tasks, "waiting", NOON - 60)
    skipping.task("check", 1, skips="load")
    waiting.task("check", 1)
    merge_runs(sqlite_exporter, skipping, waiting)
    assert [run.state for run in list_runs(sqlite_exporter)] == ["running", "success"]
    assert explain_run(sqlite_exporter).answer.endswith(
        "No task has run for 1 min 25 s; next: `load`."
    )

    sqlite_exporter.wait(86400)
    sqlite_exporter.run_jobs("runs")
    assert [run.state for run in list_runs(sqlite_exporter)] == ["unknown", "success"]


def test_a_cleared_run_counts_from_its_new_start(sqlite_exporter):
    run = make_etl(1)
    merge_runs(sqlite_exporter, run)
    again = {"try_number": 2, "run_started_at": run.start + 1000}
    run.task("publish", run.task("load", 1001, **again) + 1, **again)
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert list_steps(explanation) == ["load", "publish"]
    assert [(one.cleared, one.duration_seconds) for one in list_runs(sqlite_exporter)] == [
        (True, 30)
    ]
    assert "was cleared" in explanation.notes[0]


def test_a_task_that_is_cleared_while_its_run_goes_on_is_on_the_path_twice(sqlite_exporter):
    run = RunFacts(ETL)
    run.task("side", 1)
    at = run.task("load", run.task("extract", 1), 50, "server_terminated")
    run.task("publish", run.task("load", at + 4, try_number=2))
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert list_steps(explanation) == ["extract", "load", "load", "publish"]
    assert (explanation.run.state, explanation.failure) == ("success", None)
    assert explanation.phases["cleared"] == 4


def test_a_run_that_is_deleted_and_created_again_is_two_runs(sqlite_exporter):
    first = RunFacts(ETL, "r1", NOON - 9 * HOUR)
    first.task("extract", 1, state="failed")
    first.task("side", 1)
    merge_runs(sqlite_exporter, first)
    merge_runs(sqlite_exporter, make_etl(1))

    runs = [(run.execution, run.state, run.cleared) for run in list_runs(sqlite_exporter)]
    assert runs == [(1, "success", False), (0, "failed", False)]
    assert list_steps(explain_run(sqlite_exporter)) == ["extract", "load", "publish"]
    assert explain_run(sqlite_exporter, execution=0).failure.blocked == ("load", "publish")


def test_without_a_graph_the_path_follows_the_order_of_the_attempts(sqlite_exporter):
    run = RunFacts(None)
    run.task("load", run.task("extract", 1) + 1)
    merge_runs(sqlite_exporter, run)
    explanation = explain_run(sqlite_exporter)

    assert (explanation.run.state, list_steps(explanation)) == ("success", ["extract", "load"])
    assert "No task reported this DAG's dependencies" in explanation.notes[0]


@pytest.mark.parametrize("upstream", [(0,), (7,)], ids=["cycle", "dangling"])
def test_an_impossible_graph_is_ignored(sqlite_exporter, upstream):
    run = RunFacts(None)
    part = GraphPart(digest="x", part=0, parts=1, entries=(GraphEntry("load", upstream),))
    run.task("load", 1, says=[part])
    merge_runs(sqlite_exporter, run)

    assert list_steps(explain_run(sqlite_exporter)) == ["load"]


def test_the_wait_is_followed_into_other_dags(in_process):
    late = make_etl(5, load=660)
    sensor = DagLink(
        kind="sensor", dag_id="etl", logical_date=late.start, task_ids=("load",), waits=True
    )
    report = RunFacts({"sense": "", "start": "sense"}, "s", late.start, "report")
    trigger = DagLink(kind="trigger", dag_id="mail", run_id="t")
    at = report.task("start", report.task("sense", 1, 700, says=[sensor]), says=[trigger])
    mail = RunFacts({"send": ""}, "t", late.start + at, "mail")
    at += mail.task("send", 1)
    audit = RunFacts({"check": ""}, "a", late.start + at + 1, "audit")
    audit.task(
        "check", 1, says=[DagLink(kind="asset", dag_id="mail", run_id="t", task_ids=("send",))]
    )
    merge_runs(in_process, *map(make_etl, range(5)), late, report, mail, audit)

    producer = explain_run(in_process, "audit").started_by
    assert producer.text.startswith("Started by an asset from `mail.send` (run t)")
    assert producer.started_by.text.startswith("Triggered by `report.start` (run s)")
    target = producer.started_by.critical_path[0].waited_for
    assert target.text == (
        "Waited for `etl.load` (run r5), 10 min later than usual. `load` took 10 min longer."
    )
    assert [step.task_id for step in target.critical_path] == ["extract", "load"]
    assert "`sense` waited 12 min for `etl.load`" in explain_run(in_process, "report").answer
    limited = explain_run(in_process, "report", dag_ids=("report",))
    assert "etl" not in repr(limited)
    assert [run.dag_id for run in list_runs(in_process, dag_ids=("mail",))] == ["mail"]
    assert target.text in "\n".join(format_run(explain_run(in_process, "audit")))


def test_a_link_is_not_followed_back_into_the_run_that_led_to_it(sqlite_exporter):
    parent, child = RunFacts({"start": ""}), RunFacts({"send": ""}, "t", NOON - HOUR + 6, "mail")
    parent.task(
        "start", 1, 100, says=[DagLink(kind="trigger", dag_id="mail", run_id="t", waits=True)]
    )
    child.task("send", 1, 90)
    merge_runs(sqlite_exporter, parent, child)
    explanation = explain_run(sqlite_exporter)

    assert explanation.answer.endswith("`start` waited 1 min 40 s for the DAG `mail`.")
    assert explanation.critical_path[0].waited_for.started_by is None
    assert explain_run(sqlite_exporter, "mail").started_by.critical_path[0].waited_for is None


def test_the_instance_that_held_the_slot_is_named(sqlite_exporter):
    run, at = RunFacts({"work": ("", {"mapped_by": "work"})}), 0
    for index, seconds in enumerate((10, 300, 10)):
        at = run.task("work", at + 1, seconds, map_index=index)
    merge_runs(sqlite_exporter, run)

    assert explain_run(sqlite_exporter).answer.endswith(
        "`work[2]` waited 5 min 20 s for a free slot (mostly held by `work[1]`)."
    )


def test_a_link_never_leads_into_another_install(sqlite_exporter):
    other = RunFacts({"send": ""}, "t", dag="mail", install="other")
    other.task("send", 1, says=[DagLink(kind="trigger", dag_id="etl", run_id="r1")])
    run = RunFacts({"load": ""})
    run.task("load", 1, says=[DagLink(kind="asset", dag_id="mail", run_id="t", task_ids=("send",))])
    merge_runs(sqlite_exporter, other, run)

    assert explain_run(sqlite_exporter).started_by is None
    with pytest.raises(InvalidRequest, match="no run of the DAG 'mail' in install airflow"):
        explain_run(sqlite_exporter, "mail", install="airflow")


def test_the_waterfall_gathers_a_large_mapped_task_s_shorter_instances(sqlite_exporter):
    run = RunFacts({"work": ("", {"mapped_by": "work"})})
    for index in range(25):
        run.task("work", 1, 10 + index, map_index=index)
    merge_runs(sqlite_exporter, run)
    rows = explain_run(sqlite_exporter, waterfall=True).waterfall

    assert sorted(row.attempts for row in rows) == [1] * 10 + [15]
    assert [row.map_index for row in rows if row.critical] == [24]


def test_runs_go_with_their_attempts(in_process):
    merge_runs(in_process, make_etl(1))
    in_process.wait(36 * 86400)
    in_process.run_jobs("retention")

    with in_process.ledger.read() as connection:
        for table in (stored.runs, stored.due_runs, stored.run_facts, stored.graph_parts):
            assert not connection.execute(sa.select(table)).all(), table


def test_the_commands_list_and_explain_runs(tmp_path):
    with InProcessExporter(tmp_path) as exporter:
        merge_runs(exporter, *map(make_etl, range(3)), make_etl(3, load=660))
    (tmp_path / "config.json").write_text(json.dumps(exporter.config))

    def podlight(*arguments):
        return run_command(*arguments, "--config", tmp_path / "config.json")

    assert podlight("runs", "etl").stdout.splitlines()[:2] == [
        "STARTED (UTC)        DAG  RUN  STATE      DURATION       USUAL  LATE BY",
        "2027-01-02 06:00:00  etl  r3   success      12 min  1 min 35 s   10 min",
    ]
    assert podlight("explain", "etl").stdout.startswith("Finished 10 min later than usual. `load`")
    answer = json.loads(podlight("explain", "etl", "--run", "r0", "--json").stdout)
    assert [step["task_id"] for step in answer["critical_path"]] == ["extract", "load", "publish"]
    assert (answer["run_id"], answer["duration_seconds"]) == ("r0", 95)
    assert (
        "runs of the DAG 'etl', but none named 'x'"
        in podlight("explain", "etl", "--run", "x").stderr
    )
