"""The history of a task and of a DAG, and the report's tasks that slowed."""

import pytest

from podlight.cli.report_views import format_report
from podlight.explain.history import describe_slowed_task
from podlight.model.environment import Difference
from podlight.model.query import InvalidRequest
from podlight.tracker.history_requests import HistoryRequest
from podlight.tracker.report.rendering import render_html
from tests.support.facts import NOON
from tests.support.runs import RunFacts, merge_runs
from tests.tracker.helpers import ask_report
from tests.tracker.test_baselines import DAY, ask


def test_history_and_the_report_show_a_task_that_slowed_with_its_dag_file(in_process):
    for day in range(9):
        dag_hash, seconds = ("new", 299) if day >= 7 else ("old", 59)
        run = RunFacts({"load": "", "publish": "load"}, f"r{day}", NOON + day * DAY)
        at = run.task("load", 0, seconds, dag_hash=dag_hash)
        in_process.now = run.start + run.task("publish", at, 20, dag_hash=dag_hash)
        merge_runs(in_process, run)

    for task_id, usual in (("load", 60), ("", 87)):
        points = ask(in_process, HistoryRequest(dag_id="etl", task_id=task_id)).points
        bands = [one.baseline and round(one.baseline.duration.usual) for one in points]
        assert bands == [None] * 5 + [usual] * 4
        assert [one.run_id for one in points if one.slow] == ["r7", "r8"]
        marks = {one.run_id: one.changes for one in points if one.changes}
        assert marks == {"r7": (Difference("DAG file", "old", "new"),)}
        assert points[8].cost > points[0].cost > 0
    with pytest.raises(InvalidRequest):
        ask(in_process, HistoryRequest(dag_id="etl", dag_ids=("other",)))

    report = ask_report(in_process, since="2d")
    text = "5 min, against 1 min before. Changed: DAG file."
    assert list(map(describe_slowed_task, report.slowed_tasks)) == [text]
    assert f"  etl.load: {text}" in format_report(report)
    assert text in render_html(report)
    assert ask_report(in_process, since="2d", dag_ids=("other",)).slowed_tasks == []
