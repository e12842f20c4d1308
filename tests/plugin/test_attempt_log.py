import json
from datetime import UTC, datetime
from types import SimpleNamespace

from podlight.model.attempt import AttemptId
from podlight_airflow import attempt_log, versions
from podlight_airflow.attempt_log import AttemptLog, render_prefix

TI = SimpleNamespace(dag_id="etl", task_id="load", run_id="manual__1", try_number=2)
DATE = datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC)
RUN = SimpleNamespace(
    data_interval_start=None, data_interval_end=None, run_after=DATE, logical_date=None
)


def test_airflows_own_example_renders():
    template = "{{ti.dag_id}}-{{ti.task_id}}-{{execution_date}}-{{ti.try_number}}"
    assert render_prefix(template, TI, RUN, DATE) == "etl-load-2027-01-02 03:04:05+00:00-2"


def test_a_run_with_no_logical_date_gives_the_time_it_was_due(monkeypatch, capfd):
    monkeypatch.setattr(versions, "version", lambda: (3, 4))
    monkeypatch.setattr(versions, "get_option", lambda *_: "{{ ts_nodash }}")
    monkeypatch.setattr(attempt_log, "mask_escaped", lambda record: record)
    log = AttemptLog(AttemptId("etl", "load", "manual__1", -1, 2), alone=True)
    log.set_prefix(TI, RUN)
    log.write({"event": "hello"})
    assert json.loads(capfd.readouterr().out)["prefix"] == "20270102T030405"


def test_what_is_not_known_yet_is_empty():
    assert render_prefix("{{ var.value.password }}{{ ds }}.", TI, None, None) == "."


def test_a_prefix_is_one_line():
    assert render_prefix("a\nb", TI, None, None) == "a b"
