import json
import uuid
from contextlib import closing

import pytest

from podlight.config.databases import Login
from podlight.exporter.sources.databases.scheduler import feed
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.exporter.sources.databases.session import Session
from podlight.model.attempt import AttemptId
from podlight.model.errors import PodlightError
from podlight.model.metrics import scheduler as metrics
from tests.exporter.databases.airflow_tables import VERSIONS, Metadata, ago
from tests.exporter.databases.large_metadata import CountingSession, LargeMetadata
from tests.exporter.databases.recorder import Recorder, pick

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("databases")]
HOUR = 3600


class Watched(Metadata):
    """A metadata database that has had its first poll."""

    def __init__(self, server, version):
        super().__init__(server, version)
        self.ledger, self.runs = Recorder(), []
        self.session = Session(Login(url=self.url), 30)
        self.add_dag()
        self.restart()
        self.poll()

    def restart(self):
        self.view = SchedulerView("pay", self.ledger, lambda install, run: self.runs.append(run))

    def poll(self):
        return self.view.poll(self.session)

    def states(self):
        self.poll()
        rows = self.ledger.attempts().items()
        return {(one.task_id, one.try_number): row.state for one, row in rows}

    def finish_run(self, state="success"):
        self.update("dag_run", {"run_id": "run"}, state=state, end_date=ago(0))

    def close(self):
        self.session.close()
        self.engine.dispose()


@pytest.fixture(params=VERSIONS)
def airflow(server, request):
    watched = Watched(server, request.param)
    yield watched
    watched.close()


@pytest.fixture
def newest(server):
    watched = Watched(server, "3.4")
    yield watched
    watched.close()


def test_an_attempt_has_airflows_times_and_is_given_once(airflow):
    due, queued, started, ended = ago(9), ago(-1), ago(-2), ago(-3)
    airflow.add_run(due=due)
    airflow.add_task("load", "success", queued_dttm=queued, start_date=started, end_date=ended)
    airflow.poll()
    airflow.poll()

    (fact,) = airflow.ledger.facts
    row = fact.body
    assert (fact.install, fact.attempt) == ("pay", AttemptId("etl", "load", "run", -1, 1))
    assert [row.run_after, row.queued_at, row.started_at, row.ended_at] == [
        time.timestamp() for time in (due, queued, started, ended)
    ]


@pytest.mark.parametrize(("task_span", "flags"), [("a" * 16, "00"), ("b" * 16, "01")])
def test_a_sampled_run_is_airflows_to_trace_only_if_its_tasks_have_spans_of_their_own(
    server, task_span, flags
):
    def carry(span_id):
        return {"__var": {"traceparent": f"00-{'1' * 32}-{span_id}-01"}}

    with closing(Watched(server, "3.1")) as airflow:
        airflow.add_run(context_carrier=carry("a" * 16))
        airflow.add_task("load", "success", context_carrier=carry(task_span))
        airflow.finish_run()
        airflow.poll()

    (fact,), (run,) = airflow.ledger.facts, airflow.runs
    assert fact.body.traceparent == run.traceparent == f"00-{'1' * 32}-{'a' * 16}-{flags}"


def test_a_row_that_waits_for_its_retry_is_no_attempt(airflow):
    times = {"queued_dttm": ago(-1), "start_date": ago(-2), "end_date": ago(-3)}
    airflow.add_run()
    airflow.add_earlier_try("load", "failed", **times)
    if airflow.version == "3.4":
        airflow.add_task("load", "up_for_retry", try_number=2, scheduled_dttm=None)
    else:
        airflow.add_task("load", "up_for_retry", **times)
    airflow.add_task("later", "upstream_failed", try_number=0)
    assert airflow.states() == {("load", 1): "failed"}

    waiting = {"task_id": "load", "state": "up_for_retry"}
    airflow.update("task_instance", waiting, state="scheduled", try_number=2)
    assert airflow.states() == {("load", 1): "failed", ("load", 2): "scheduled"}
    retry = airflow.ledger.facts[-1].body
    assert (retry.queued_at, retry.started_at, retry.ended_at) == (None, None, None)


def test_a_lost_heartbeat_is_laid_to_the_try_that_lost_it(airflow):
    ti_id = uuid.uuid4()
    airflow.add_run()
    airflow.add_earlier_try("load", "failed", id=ti_id, end_date=ago(0))
    airflow.add_task("load", "failed", try_number=2, end_date=ago(0))
    names = {"dag_id": "etl", "task_id": "load", "run_id": "run", "map_index": -1}
    airflow.insert("log", event="heartbeat timeout", **names, try_number=1, task_instance_id=ti_id)
    airflow.poll()

    lost = {one.try_number: row.heartbeat_lost for one, row in airflow.ledger.attempts().items()}
    assert lost == {1: True, 2: False}


def test_the_gauges_tell_what_waits(airflow):
    airflow.add_dag("idle", is_paused=True)
    airflow.add_dag("deleted", is_stale=True, is_active=False)
    airflow.add_run("old", "success", ago(4.5 * HOUR), start_date=ago(4 * HOUR), end_date=ago(500))
    airflow.add_run(due=ago(3.5 * HOUR), start_date=ago(3 * HOUR))
    airflow.add_run("refill", "queued", ago(90 * HOUR), run_type="backfill")
    airflow.update("dag", {"dag_id": "etl"}, next_dagrun_create_after=ago(2.5 * HOUR))
    airflow.add_task("a", "queued", queued_dttm=ago(300), pool_slots=2)
    airflow.add_task("b", "queued", queued_dttm=ago(5))
    airflow.add_task("c", "scheduled")
    airflow.add_task("d", "deferred")
    airflow.add_task("e", "scheduled", dag_id="idle", pool="other")
    airflow.insert("slot_pool", pool="default", slots=3, include_deferred=False)
    airflow.insert("job", job_type="SchedulerJob", latest_heartbeat=ago(200))
    airflow.insert("job", job_type="TriggererJob", latest_heartbeat=ago(0))
    airflow.insert("import_error", id=1)
    airflow.restart()

    samples = airflow.poll()

    def near(seconds):
        return pytest.approx(seconds, abs=30)

    waiting = {
        "scheduled": 1,
        "queued": 2,
        "deferred": 1,
        "up_for_retry": 0,
        "up_for_reschedule": 0,
    }
    assert pick(samples, metrics.WAITING_TASKS) == {(k,): count for k, count in waiting.items()}
    assert pick(samples, metrics.OLDEST_WAITING)["queued",] == near(300)
    assert pick(samples, metrics.HEARTBEAT_AGE) == {(): near(200)}
    assert pick(samples, metrics.IMPORT_ERRORS) == {(): 1}
    assert pick(samples, metrics.DAGS) == {("active",): 1, ("paused",): 1}
    assert pick(samples, metrics.DAG_PAUSED) == {("idle",): 1}
    assert pick(samples, metrics.DAG_OVERDUE) == {("etl",): near(2.5 * HOUR)}
    assert pick(samples, metrics.DAG_SCHEDULE_DELAY) == {("etl",): near(0.5 * HOUR)}
    assert pick(samples, metrics.DAG_LAST_SUCCESS) == {("etl",): near(ago(500).timestamp())}
    assert pick(samples, metrics.DAG_BACKLOG) == {("etl", "catchup"): 3, ("etl", "backfill"): 1}
    pool = (metrics.POOL_SLOTS, metrics.POOL_USED, metrics.POOL_WAITING)
    assert [pick(samples, metric)["default",] for metric in pool] == [3, 3, 1]


def test_runs_that_end_in_an_outage_are_each_counted_once(newest, monkeypatch):
    monkeypatch.setattr(feed, "RUNS_PER_POLL", 2)
    newest.add_run()
    newest.poll()
    newest.finish_run("failed")
    for number in range(5):
        newest.add_run(f"brief-{number}", "success", start_date=ago(7), end_date=ago(0))
        newest.insert("log", event="success", dag_id="etl", run_id="brief-0")
    for _ in range(5):
        newest.restart()
        newest.poll()
        newest.insert("log", event="note", dag_id="etl", run_id="brief-4")

    assert newest.ledger.counters == {
        (metrics.DAG_RUNS, ("pay", "etl", "failed")): 1,
        (metrics.DAG_RUNS, ("pay", "etl", "success")): 5,
        (metrics.DAG_RUN_SECONDS, ("pay", "etl")): pytest.approx(35, abs=5),
    }
    assert len(newest.runs) == 6


def test_a_poll_that_cannot_be_stored_is_made_again(newest, monkeypatch):
    newest.add_run(state="success", end_date=ago(0))
    newest.add_task("load", "success", end_date=ago(0))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(newest.ledger, "commit", lambda *_: 1 / 0) or newest.poll()

    assert newest.states() == {("load", 1): "success"}
    assert len(newest.runs) == 1


def test_an_old_run_cleared_between_polls_gives_only_its_new_try(airflow):
    airflow.add_run(state="failed", start_date=ago(9 * HOUR), end_date=ago(8 * HOUR))
    airflow.add_earlier_try("load", "failed", end_date=ago(8 * HOUR))
    airflow.add_task("untouched", "success", end_date=ago(8 * HOUR))
    assert airflow.states() == {}

    airflow.add_task("load", "success", try_number=2, end_date=ago(0))
    airflow.insert("log", event="success", dag_id="etl", run_id="run")
    airflow.finish_run()
    assert airflow.states() == {("load", 2): "success"}
    assert [run.state for run in airflow.runs] == ["success"]


def test_the_open_attempts_of_a_deleted_run_are_ended(newest):
    newest.add_run()
    newest.add_task("load", "queued")
    newest.poll()
    newest.server.execute("DELETE FROM task_instance", "DELETE FROM dag_run", database=newest.name)

    assert newest.states() == {("load", 1): "removed"}


def test_a_loops_pass_is_not_taken_for_a_map_index(newest):
    loop, fork, mapped = (uuid.uuid4() for _ in range(3))
    run = {"dag_id": "etl", "run_id": "run"}
    newest.add_run()
    newest.insert("dynamic_region", **run, id=loop, node_id="group")
    newest.insert("dynamic_region", **run, id=fork, node_id="group", forked_from_region_id=loop)
    inside = {"parent_region_id": loop, "parent_region_index": 2}
    newest.insert("dynamic_region", **run, id=mapped, node_id="each", **inside)
    for task_id, region, place in [("step", loop, 2), ("step", fork, 2), ("each", mapped, 5)]:
        newest.add_task(task_id, "running", map_index=place, region_id=region)
    newest.poll()

    assert {(one.task_id, one.map_index, one.loop) for one in newest.ledger.attempts()} == {
        ("step", -1, "2"),
        ("step", -1, "2.2"),
        ("each", 5, "2"),
    }


def test_a_missing_grant_is_named(newest):
    newest.server.execute("REVOKE SELECT ON job FROM monitor", database=newest.name)

    with pytest.raises(PodlightError, match=r"GRANT SELECT ON (\w+\.)?job TO monitor"):
        newest.poll()


def test_a_newer_cursor_is_refused_and_left_whole(newest):
    newest.ledger.state["scheduler/pay"] = stored = json.dumps({"version": 99}).encode()
    newest.restart()

    with pytest.raises(PodlightError, match="newer Podlight"):
        newest.poll()
    assert newest.ledger.state["scheduler/pay"] == stored


@pytest.mark.parametrize("version", VERSIONS)
def test_a_poll_reads_what_is_open_and_not_the_past(server, version):
    airflow = LargeMetadata(server, version, tasks=10_000, dags=10, running=3)
    ledger = Recorder()
    view = SchedulerView("pay", ledger, lambda *_: None)
    with closing(CountingSession(airflow.url)) as session:
        view.poll(session)
        for _ in range(5):
            airflow.advance()
        view.poll(session)
    airflow.engine.dispose()

    assert len(ledger.facts) == 3 * 20 + 3 * 5
    assert 0 < session.rows_read < 400  # The smallest table of the past has 500 rows.


def test_a_run_that_is_made_again_between_two_polls_ends_the_old_attempts(airflow):
    airflow.add_run()
    airflow.add_task("load", "deferred")
    airflow.poll()
    airflow.server.execute(
        "DELETE FROM task_instance", "DELETE FROM dag_run", database=airflow.name
    )
    airflow.add_run()
    airflow.add_task("load", "queued")
    for _ in range(2):
        airflow.poll()

    first, removed, second = (fact.body for fact in airflow.ledger.facts)
    assert (removed.state, second.state) == ("removed", "queued")
    assert first.run_started_at == removed.run_started_at < second.run_started_at


def test_a_run_that_is_deleted_while_the_exporter_is_down_ends_its_attempts(newest):
    newest.add_run()
    newest.add_task("load", "deferred")
    newest.poll()
    newest.ledger.running = list(newest.ledger.attempts())
    newest.server.execute("DELETE FROM task_instance", "DELETE FROM dag_run", database=newest.name)
    newest.restart()

    assert newest.states() == {("load", 1): "removed"}


def test_an_open_attempt_is_reported_again_each_day(newest, monkeypatch):
    newest.add_run()
    newest.add_task("load", "deferred", updated_at=ago(HOUR))
    newest.poll()
    monkeypatch.setattr(feed, "RESEND_SECONDS", 1e-6)
    newest.poll()

    assert [fact.body.state for fact in newest.ledger.facts] == ["deferred"] * 2
    assert [row.state for row in newest.ledger.run_rows] == ["running"] * 2


def test_only_a_request_that_ended_an_attempt_is_an_intervention(airflow):
    def request(event, task_id, at, **extra):
        names = {"dag_id": "etl", "run_id": "run", "task_id": task_id}
        airflow.insert("log", event=event, **names, dttm=ago(at), extra=json.dumps(extra))

    times = {"queued_dttm": ago(-1), "start_date": ago(-2), "end_date": ago(-5)}
    airflow.add_run()
    for task_id in ("marked", "marked_later", "noted", "bystander"):
        airflow.add_task(task_id, "success", **times)
    for index in (0, 1):
        airflow.add_task("each", "failed", map_index=index, **times)
    for task_id, max_tries in (("cleared", 1), ("retried", 0)):
        airflow.add_earlier_try(task_id, "failed", **times)
        airflow.add_task(task_id, "scheduled", try_number=2, max_tries=max_tries)
    request("patch_task_instance", "marked", -4, new_state="success")
    request("patch_task_instance", "marked_later", -6, new_state="success")
    request("patch_task_instance", "noted", -4, note="slow today")
    request("api.patch_mapped_task_instance", "each", -4, map_index=1, new_state="failed")
    request("post_clear_task_instances", None, -4, task_ids=["upstream"])
    airflow.poll()

    rows = airflow.ledger.attempts().items()
    assert {
        (one.task_id, one.map_index): row.intervention for one, row in rows if row.intervention
    } == {
        ("marked", -1): "marked_success",
        ("each", 1): "marked_failed",
        ("cleared", -1): "cleared",
    }
