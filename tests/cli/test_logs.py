import json
import signal
import subprocess
import sys

import msgspec
import pytest
from click.testing import CliRunner

from podlight.cli.app import build_app
from podlight.config.stores import Local
from podlight.model.attempt import AttemptId
from tests.stores.sample import SECOND, START, make_origin, splunk_settings, write


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("PODLIGHT_LOCAL__PATH", str(tmp_path))
    store = Local(path=str(tmp_path))
    lines = {
        "yesterday": ("load", "old", -1, 1),
        "first": ("load", "new", -1, 1),
        "second": ("load", "new", -1, 2),
        "mapped": ("fan", "new", 0, 1),
    }
    for at, (text, ids) in enumerate(lines.items()):
        write(store, [text], start=START + at, origin=make_origin(AttemptId("etl", *ids)))
    write(store, ["tick"], origin=make_origin(None, component="scheduler", pod="scheduler-0"))
    return store


def logs(arguments):
    return CliRunner().invoke(build_app(["logs"]), ["logs", *arguments.split()])


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("etl", ["load | first", "load try 2 | second", "fan[0] | mapped"]),
        ("etl load", ["first", "try 2 | second"]),
        ("etl load --try 2", ["second"]),
        ("etl load --run old", ["yesterday"]),
        ("etl fan --map-index 0", ["mapped"]),
        ("etl fan[0]", ["mapped"]),
        ("--component scheduler", ["scheduler-0 | tick"]),
    ],
)
def test_ids_that_are_left_out_are_chosen_or_shown(local, arguments, printed):
    assert logs(arguments).stdout.splitlines() == printed


def test_a_components_line_that_names_a_run_is_still_the_components(splunk, monkeypatch):
    settings = splunk_settings(splunk)
    monkeypatch.setenv("PODLIGHT_SPLUNK", msgspec.json.encode(settings).decode())
    origin = make_origin(None, component="scheduler", pod="scheduler-0")
    write(settings, ["queued dag_id=etl run_id=new"], origin=origin)
    assert logs("--component scheduler").stdout == "scheduler-0 | queued dag_id=etl run_id=new\n"


def test_without_an_install_the_lines_are_still_of_one(local):
    other = make_origin(AttemptId("etl", "load", "new", -1, 1), install="other")
    write(local, ["theirs"], start=START + SECOND, origin=other)
    result = logs("etl load --run new")
    assert (result.stdout, result.stderr) == ("theirs\n", "podlight: install other, run new\n")


def test_records_are_for_people_and_safe_for_a_terminal_unless_json_is_asked_for(local):
    record = {"timestamp": "2027-01-02T12:00:00Z", "level": "error", "event": "\x1b[31mno\x1b[2J"}
    write(local, [json.dumps(record)], origin=make_origin(AttemptId("odd", "t", "r", -1, 1)))
    assert logs("odd t").stdout == "[2027-01-02T12:00:00.000000Z] {task} ERROR - no\\x1b[2J\n"
    printed = json.loads(logs("odd t --json").stdout)
    assert (printed["line"], printed["try_number"]) == (json.dumps(record), 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "name a DAG"),
        ("etl --since soon", "--since must look like"),
        ("etl --since 1s", "has no lines since"),
        ("etl --store loki", "no loki store is set"),
        ("etl --store lokki", "--store must be one of loki, splunk, local"),
        ("etl typo", "it has some with task_id=fan"),
        ("etl --install typo", "it has some with install=airflow"),
    ],
)
def test_a_mistake_is_named(local, arguments, words):
    assert words in str(logs(arguments).exception)


def write_execution(store, task, execution, at, closed=True, try_number=1, key="ti_id"):
    """An attempt that prints one line, *at* seconds after `START`."""
    attempt = AttemptId("refill", task, "r1", -1, try_number)
    record = {"level": "info", "event": f"{task} {execution}", key: f"id-{execution}"}
    write(store, [json.dumps(record)], start=START + at * SECOND, origin=make_origin(attempt))
    began = START / SECOND + at - 1
    tag = {"execution": execution if task == "load" else 0, key: record[key]}
    tag |= {"began_at": began, "ended_at": began + 2, "run_started_at": 1 + execution}
    line = json.dumps({"level": "info", "event": f"closed {execution}", "attempt": tag})
    if closed:
        origin = make_origin(attempt, component="exporter", pod="", container="")
        write(store, [line], start=START + (at + 2) * SECOND, origin=origin)


def list_events(arguments):
    return [line.partition(" INFO - ")[2] for line in logs(arguments).stdout.splitlines()]


def test_a_recreated_run_has_only_its_last_execution_unless_another_is_chosen(local):
    write_execution(local, "load", 0, at=0)
    write_execution(local, "retried", 0, at=5, try_number=2)
    write_execution(local, "added", 1, at=20)
    write_execution(local, "load", 1, at=25)
    assert list_events("refill") == ["added 1", "closed 1", "load 1", "closed 1"]
    assert list_events("refill --execution 0") == ["load 0", "closed 0", "retried 0", "closed 0"]
    assert "created again" in logs("refill").stderr
    assert "is 1" in str(logs("refill --execution 2").exception)


@pytest.mark.parametrize("key", ["ti_id", "trace_id"])
def test_a_recreated_run_that_has_not_ended_is_told_apart_too(local, key):
    write_execution(local, "load", 0, at=0, key=key)
    write_execution(local, "load", 1, at=5, closed=False, key=key)
    assert list_events("refill load") == ["load 1"]


def test_a_line_from_a_pod_that_outlives_its_attempt_is_no_new_execution(local):
    write_execution(local, "load", 0, at=0)
    origin = make_origin(AttemptId("refill", "load", "r1", -1, 1), container="git-sync")
    write(local, ["synced"], start=START + 30 * SECOND, origin=origin)
    assert len(logs("refill load").stdout.splitlines()) == 3
    write_execution(local, "load", 0, at=40, closed=False)
    assert len(logs("refill load").stdout.splitlines()) == 4


def test_only_the_wrong_id_is_blamed(local):
    assert str(logs("etl load --run typo").exception).endswith("it has some with run_id=new")


@pytest.mark.timeout(60)
def test_follow_goes_on_into_the_next_run_and_stops_quietly(local):
    command = [sys.executable, "-m", "podlight", "logs", "etl", "fan", "--follow"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        assert process.stdout.readline() == "new[0] | mapped\n"
        origin = make_origin(AttemptId("etl", "fan", "next", -1, 1))
        write(local, ["live"], start=START + SECOND, origin=origin)
        assert process.stdout.readline() == "next | live\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("", "")
    finally:
        process.kill()
