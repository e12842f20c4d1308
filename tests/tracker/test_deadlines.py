"""The finish estimate and deadlines, from the facts of runs to their notices."""

from contextlib import ExitStack

import msgspec
import pytest

from podlight.config.tracker import DagDeadline
from podlight.model.runs.record import RunName
from podlight.tracker.finish import forecast_run
from podlight.tracker.history_requests import DeadlinesRequest
from podlight.tracker.message import format_plain
from podlight.tracker.run_loading import load_run
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON
from tests.support.runs import RunFacts, merge_runs
from tests.tracker.helpers import UNUSED_URL, list_posted
from tests.tracker.test_baselines import DAY, ask

GRAPH = {"extract": "", "load": "extract", "audit": "extract", "publish": "load audit"}
SECONDS = {"extract": 596, "load": 1196, "audit": 296, "publish": 596}
"""With its pod's start, the path takes 10, 20 and 10 minutes."""


class DailyDag:
    """Runs at noon. *minutes* count from noon of the day of the test, after three usual days."""

    def __init__(self, exporter, tags):
        self.exporter, self._context = exporter, {"tags": tags, "owner": "ann"}
        for day in (-3, -2, -1):
            self.finish(self.start(day))

    def start(self, day=0, run_type="scheduled"):
        at = NOON + day * DAY
        return RunFacts(GRAPH, f"r{day}", at, run_type=run_type, run_after=at, **self._context)

    def finish(self, run):
        at = run.task("extract", 0, SECONDS["extract"])
        at = max(run.task(name, at, SECONDS[name]) for name in ("load", "audit"))
        self.exporter.now = run.start + run.task("publish", at, SECONDS["publish"])
        merge_runs(self.exporter, run)

    def check(self, minutes, *runs):
        """Return the titles of all the notices so far."""
        self.exporter.now = NOON + minutes * 60 - 10
        merge_runs(self.exporter, *runs)
        self.exporter.run_jobs("deadlines", "deadlines")
        return [message.title for message in list_posted(self.exporter)]

    def read(self):
        return [format_plain(message) for message in list_posted(self.exporter)]


@pytest.fixture
def open_dag(tmp_path):
    def open_dag(*tags, ledger_url="", route=None, **tracker):
        routes = {"all": {"url": UNUSED_URL, **(route or {})}}
        exporter = InProcessExporter(tmp_path, ledger_url, tracker={"routes": routes, **tracker})
        exporter.now = NOON - 4 * DAY
        return DailyDag(stack.enter_context(exporter), tags)

    with ExitStack() as stack:
        yield open_dag


AT_RISK, MISSED = "airflow: etl is likely to miss its deadline", "airflow: etl missed its deadline"


def test_a_slow_task_raises_one_notice_early_and_one_at_the_deadline(open_dag, ledger_url):
    dag = open_dag("deadline=13:00", ledger_url=ledger_url)
    assert dag.check(-60) == []
    run = dag.start()
    at = run.task("extract", 0, 35 * 60 - 4)
    run.task("load", at, state="running")
    assert dag.check(36, run) == [AT_RISK]
    assert dag.exporter.metric("deadlines_at_risk", dag_id="etl") == 1
    with dag.exporter.ledger.read() as connection:
        now = dag.exporter.now
        loaded = load_run(connection, RunName("airflow", "etl", "r0"), now)
        forecast = forecast_run(
            connection, dag.exporter.settings, loaded.summary, loaded.dependencies, now
        )
    assert forecast.finishes_at == pytest.approx(NOON + 65 * 60)
    assert forecast.sentences[0] == "Estimated finish: 13:05 UTC, in 29 min."
    dag.exporter.restart()
    assert dag.check(50) == [AT_RISK]
    assert dag.check(61) == dag.check(90) == [AT_RISK, MISSED]
    assert dag.read()[0] == (
        "etl: The deadline, 13:00 UTC, is likely to be missed. "
        "Run r0 should end at 13:05 UTC, 5 min late."
    )
    assert dag.exporter.metric("deadlines_total", outcome="missed") == 1
    listed = ask(dag.exporter, DeadlinesRequest()).deadlines
    assert [(one.state, one.due_at - NOON) for one in listed] == [
        ("missed", 3600),
        ("pending", 3600 + DAY),
    ]
    assert ask(dag.exporter, DeadlinesRequest(dag_ids=("other",))).deadlines == []


@pytest.mark.parametrize("tag", ["deadline=13:00", "Deadline: 45 min", "max_age=25h"])
def test_a_run_in_time_raises_nothing(open_dag, tag):
    dag = open_dag(tag)
    dag.check(-60)
    dag.finish(dag.start())
    assert dag.check(41) == dag.check(120) == []
    assert dag.exporter.metric("deadlines_total", outcome="met") == 1


@pytest.mark.parametrize("rule", [{"by": "14:00 Europe/Berlin"}, {"max_age": "24h 20m"}])
def test_a_run_that_never_starts_is_told_when_it_could_no_longer_make_it(open_dag, rule):
    dag = open_dag(deadlines=[{"dag": "e*", **rule}])
    assert dag.check(19) == []
    assert dag.check(21) == [AT_RISK]
    assert dag.check(61) == dag.check(300) == [AT_RISK, MISSED]
    warning, miss = dag.read()
    assert "No run has started. If one starts now, it should end at" in warning
    assert miss.endswith("was missed. No run had started.")


def test_a_dag_that_never_ran_misses_its_configured_deadline(open_dag):
    dag = open_dag(deadlines=[{"dag": "new", "by": "12:30"}])
    assert dag.check(0) == []
    assert dag.check(31) == ["airflow: new missed its deadline"]


def test_a_failure_puts_at_risk_only_what_it_blocks(open_dag):
    tags = "deadline.extract=15m", "deadline.publish=2h"
    dag = open_dag(*tags, route={"notices": ["deadline_at_risk", "deadline_missed"]})
    run = dag.start()
    at = run.task("extract", 0, SECONDS["extract"])
    run.task("load", at, state="running")
    run.task("audit", at, state="failed")
    assert dag.check(11, run) == dag.check(20) == [AT_RISK.replace("etl", "etl.publish")]


def test_a_run_of_an_older_plugin_is_not_late_while_its_end_is_in_doubt(open_dag):
    dag = open_dag(deadlines=[{"dag": "old", "within": "2m"}])
    run = RunFacts({}, start=NOON, dag="old", owner="ann")
    run.task("load", 0, 30)
    assert dag.check(1, run) == dag.check(5) == dag.check(15) == []
    assert dag.exporter.metric("deadlines_total", outcome="met") == 1


def test_yesterdays_run_by_hand_does_not_stand_in_for_todays(open_dag):
    dag = open_dag("deadline=13:00")
    dag.finish(dag.start(-0.8, "manual"))
    dag.check(-60)
    assert dag.check(61) == [MISSED]


def test_an_exporter_that_was_down_waits_for_its_agents(open_dag):
    dag = open_dag("deadline=13:00")
    dag.check(-60)
    dag.exporter.now = NOON + 2 * 3600
    dag.exporter.restart()
    assert dag.check(121) == []
    dag.finish(dag.start())
    assert dag.check(125) == []


@pytest.mark.parametrize(
    ("tag", "route"), [("deadline=13:00 mon-fri", {}), ("deadline=13:00", {"owners": ["bob"]})]
)
def test_other_days_and_other_owners_hear_nothing(open_dag, tag, route):
    dag = open_dag(tag, route=route)
    assert dag.check(-60) == dag.check(61) == []


def test_a_wrong_tag_is_logged_and_a_wrong_setting_refused(open_dag, caplog):
    assert open_dag("deadline=25:00").check(0) == []
    assert "the DAG 'etl' in airflow: '25:00' is not a time of day" in caplog.text
    with pytest.raises(msgspec.ValidationError, match="'soon' is not an age"):
        msgspec.convert({"dag": "etl", "within": "soon"}, DagDeadline)


def test_a_long_backfill_does_not_hide_the_run_that_met_the_deadline(open_dag, monkeypatch):
    monkeypatch.setattr("podlight.tracker.deadlines.MAX_RUNS", 2)
    dag = open_dag("deadline=13:00")
    dag.check(-10)
    dag.finish(dag.start())
    context = {"run_type": "backfill", "tags": ("deadline=13:00",), "owner": "ann"}
    fills = [RunFacts(GRAPH, f"backfill__{n}", NOON + 3000 + n, **context) for n in range(2)]
    for run in fills:
        run.task("extract", 0, 5)
    assert dag.check(61, *fills) == []


def test_a_notice_links_to_the_runs_page_without_the_login(tmp_path):
    settings = {"installs": {"airflow": {"airflow_url": "https://ann:secret@host/"}}}
    exporter = InProcessExporter(
        tmp_path, tracker={"routes": {"all": {"url": UNUSED_URL}}}, **settings
    )
    exporter.now = NOON - 4 * DAY
    with exporter:
        run = (dag := DailyDag(exporter, ["deadline=10m"])).start()
        run.task("extract", 0, state="running")
        assert dag.check(1, run) == [AT_RISK]
        assert dag.read()[0].endswith(" https://host/podlight/run?dag_id=etl&run_id=r0")
