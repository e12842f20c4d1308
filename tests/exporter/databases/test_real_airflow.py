"""A real Airflow on PostgreSQL, with the plugin, an agent, the exporter and a Collector."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
import urllib3

from podlight.config.databases import Login
from podlight.config.load import load_settings
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.exporter.sources.databases.session import Session, parse_url
from podlight.ledger.database import read_ledger
from podlight.ledger.queries import find_attempts
from podlight.model.query import Query
from tests.exporter.databases.airflow_tables import define_tables, grant_reading
from tests.exporter.databases.recorder import Recorder
from tests.servers.otelcol import otelcol
from tests.support.airflow import OTHER_VERSIONS, run_airflow
from tests.support.waiting import free_port

pytestmark = [pytest.mark.airflows, pytest.mark.timeout(600)]
VERSIONS = [
    pytest.param(one, id=one or "newest", marks=pytest.mark.xdist_group(f"databases{one}"))
    for one in (*OTHER_VERSIONS, None)
]
NIGHTLY = {
    ("killed", -1, 1): "failed",
    ("killed", -1, 2): "success",
    ("deferring", -1, 1): "success",
    ("each", 0, 1): "success",
    ("each", 1, 1): "failed",
}


@pytest.fixture(scope="module", params=VERSIONS)
def night(request, postgres, tmp_path_factory):
    folder, version = tmp_path_factory.mktemp("night"), request.param
    database, address = postgres.create_database(), f"127.0.0.1:{free_port()}"
    schema = define_tables(version or "3.4")
    driver = "psycopg2" if version else "psycopg"
    with otelcol(folder / "otelcol") as collector:
        env = {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": postgres.url(database).replace(
                ":", f"+{driver}:", 1
            ),
            "AIRFLOW__SCHEDULER__ZOMBIE_DETECTION_INTERVAL": "4",
            "AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "600",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url,
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "PODLIGHT_PLUGIN__FLUSH_SECONDS": "1",
            "WAREHOUSE_URL": postgres.url(),
            "METRICS_URL": f"http://{address}/metrics",
        }
        with run_airflow(folder, Path(__file__).with_name("dags"), version, env) as airflow:
            grant_reading(postgres, database, schema.tables)
            url = postgres.url(database, "monitor")
            settings = start_podlight(airflow, folder, address, url)
            ledger, session = Recorder(), Session(Login(url=url), 60)
            view = SchedulerView("airflow", ledger, lambda *_: None)

            def scrape():
                try:
                    return urllib3.request(
                        "GET", env["METRICS_URL"], retries=False, timeout=60
                    ).data.decode()
                except urllib3.exceptions.HTTPError:
                    return ""

            def has_counted_every_run():
                view.poll(session)
                return sum(n for (one, _), n in ledger.counters.items() if "runs" in one.name) == 3

            view.poll(session)
            airflow.processes.wait_for(lambda: 'view="scheduler"} 1' in scrape(), "the first poll")
            log = airflow.start_component("scheduler")
            if airflow.is_2:
                airflow.start("dag-processor")  # There, it is what fails a task with no heartbeat.

            def has_deferred():
                # Airflow fails a task that is resumed before its executor has reported the pause.
                view.poll(session)
                return len(re.findall("executor event.*deferring", log.read_text())) == 2

            airflow.processes.wait_for(has_deferred, "the deferrals")
            airflow.start_component("triggerer")
            airflow.processes.wait_for(has_counted_every_run, "the runs")
            session.close()

            yield SimpleNamespace(
                airflow=airflow,
                schema=schema,
                url=postgres.url(database),
                query=lambda sql: postgres.execute(sql, database=database),
                rows=ledger.attempts(),
                ask=lambda: list_attempts(settings),
                scrape=scrape,
                spans=collector.spans,
                wait_for=lambda probe: airflow.processes.wait_for(probe, "Podlight", 90),
            )


def list_attempts(settings):
    with read_ledger(settings) as connection:
        return find_attempts(connection, Query(limit=100))


def start_podlight(airflow, folder, address, url):
    airflow.logs_dir.mkdir(exist_ok=True)
    agent = {"logs_dir": str(airflow.logs_dir), "listen": f"127.0.0.1:{free_port()}"}
    database = {"url": url, "interval_seconds": 0.5, "timeout_seconds": 60}
    config = {
        "state_dir": str(folder / "state"),
        "kubernetes": False,
        "local": {"path": str(folder / "logs")},
        "installs": {"airflow": {"metadata_database": database}},
        "agent": {**agent, "exporter_url": f"http://{address}"},
        "exporter": {"listen": address, "scrape_seconds": 0.1},
    }
    file = folder / "podlight.yaml"
    file.write_text(json.dumps(config))
    for name in ("exporter", "agent"):
        command = [sys.executable, "-m", "podlight", name, "--config", str(file)]
        airflow.processes.start(name, command, airflow.env, folder / f"{name}.log")
    return load_settings(file, {})


def test_the_attempts_are_airflows_own_with_no_phantom(night):
    runs = defaultdict(dict)
    for one, row in night.rows.items():
        if one.dag_id == "nightly":
            runs[one.run_id][one.task_id, one.map_index, one.try_number] = row.state

    assert list(runs.values()) == [NIGHTLY, NIGHTLY]


def test_the_times_are_airflows_own(night):
    tables = [name for name in night.schema.tables if name.startswith("task_instance")]
    theirs = [
        (task_id, run_id, number, start.timestamp(), end.timestamp())
        for table in tables
        for task_id, run_id, number, start, end in night.query(
            f"SELECT task_id, run_id, try_number, start_date, end_date FROM {table} "
            "WHERE try_number > 0"
        )
    ]
    ours = [
        (one.task_id, one.run_id, one.try_number, row.started_at, row.ended_at)
        for one, row in night.rows.items()
    ]

    assert sorted(ours) == sorted(theirs)
    for one, row in night.rows.items():
        if one.task_id != "deferring":
            assert row.run_after <= row.run_started_at <= row.queued_at <= row.started_at


def test_the_plugin_and_the_database_agree_on_every_record(night):
    def read():
        return {one.attempt: (one.state, bool(one.context.plugin_version)) for one in night.ask()}

    night.wait_for(lambda: read() == {one: (row.state, True) for one, row in night.rows.items()})
    for summary in night.ask():
        phases = list(summary.phase_seconds())
        assert ("run_delay" in phases) == (summary.attempt.try_number == 1)
        assert ("deferred" in phases) == (summary.attempt.task_id == "deferring")
        assert "queued" in phases or summary.attempt.task_id == "deferring"


def test_only_airflow_2_needs_lost_heartbeats_to_notice_a_kill(night):
    lost = {(one.task_id, one.try_number) for one, row in night.rows.items() if row.heartbeat_lost}

    assert lost == ({("killed", 1)} if night.airflow.is_2 else set())


def test_a_leak_on_a_shared_worker_joins_its_attempts_record(night):
    (leaky,) = (one for one in night.ask() if one.attempt.task_id == "leaky")

    # On Airflow 2, the task's process also opens one to the metadata database now and then.
    assert leaky.used.peak_connections in ((8, 9, 10) if night.airflow.is_2 else (8,))


def test_runs_are_counted(night):
    assert night.wait_for(lambda: 'dag_id="nightly",state="failed"} 2' in night.scrape())


def test_each_run_is_one_connected_trace(night):
    def read_traces():
        traces = defaultdict(list)
        for span in night.spans():
            traces[span["traceId"]].append(span)
        kinds = [span["name"].partition(".")[0] for spans in traces.values() for span in spans]
        return (kinds.count("run"), kinds.count("attempt")) == (3, len(night.rows)) and traces

    traces = night.wait_for(read_traces)

    assert len(traces) == 3
    for spans in traces.values():
        names = {span["spanId"]: span["name"] for span in spans}
        links = [(names.get(span.get("parentSpanId")), span["name"]) for span in spans]
        (root,) = (name for parent, name in links if parent is None)
        assert root.startswith("run.")
        if root == "run.nightly":
            assert links.count(("attempt.killed", "execute.killed")) >= 2


def test_the_miniature_tables_are_true_to_the_real_ones(night):
    engine = sa.create_engine(parse_url(Login(url=night.url)), poolclass=sa.NullPool)
    real = sa.inspect(engine)
    for name, table in night.schema.tables.items():
        assert set(table.c.keys()) <= {column["name"] for column in real.get_columns(name)}
        indexes = [one["column_names"] for one in real.get_indexes(name)]
        indexes.append(real.get_pk_constraint(name)["constrained_columns"])
        for index in table.indexes:
            columns = index.columns.keys()
            assert columns in [one[: len(columns)] for one in indexes], name
