"""`podlight exporter --move-ledger`, from SQLite to a real PostgreSQL."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from podlight.config.settings import Settings
from podlight.ledger.moving import move_ledger
from podlight.model.errors import PodlightError
from tests.formats.test_ledger import (
    assert_has_the_attempts,
    assert_has_the_counters,
    open_exporter,
)
from tests.support.exporter import InProcessExporter, run_command
from tests.support.facts import PodFacts, make_attempt
from tests.support.spark import run_spark
from tests.tracker.helpers import run_jobs

pytestmark = pytest.mark.servers
RELEASED = Path(__file__).parents[1] / "formats/released/ledger.db.gz"


@pytest.fixture
def database(postgres):
    return postgres.create_database()


@pytest.fixture
def config(tmp_path, postgres, database):
    return {"state_dir": str(tmp_path), "exporter": {"ledger_url": postgres.url(database)}}


def move(config):
    return move_ledger(msgspec.convert(config, Settings))


def test_every_row_arrives_and_the_exporter_carries_on(tmp_path, postgres, database, config):
    odd = PodFacts(make_attempt("tab\there\\N", "new\nline é")).whole("failed", error="\\.")
    with InProcessExporter(tmp_path) as before:
        before.merge(odd, *run_spark(PodFacts(), 40, killed=1, install="jobs"))
        run_jobs(before, 1000)
        before.wait(200)
        counted = before.metric("attempts_total")
    rows = move(config)

    with closing(sqlite3.connect(tmp_path / "ledger.db")) as source:
        names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in source.execute(names).fetchall():
            expected = set(source.execute(f"SELECT * FROM {table}"))
            found = postgres.execute(f"SELECT * FROM {table}", database=database)
            assert {row for row in found if row[0] != "moved_from"} == expected, table
            rows -= len(expected)
    assert rows == 0
    after = InProcessExporter(tmp_path, config["exporter"]["ledger_url"])
    after.now = before.now
    with after:
        after.merge(PodFacts(make_attempt("next"), start=after.now - 30).whole())
        after.wait(200)
        assert after.metric("attempts_total") == counted + 1
        assert after.closing_lines().count("Succeeded.") == 1


def test_the_first_releases_ledger_moves_and_its_file_stays_as_it_was(tmp_path, config):
    (file := tmp_path / "ledger.db").write_bytes(gzip.decompress(RELEASED.read_bytes()))
    with closing(sqlite3.connect(file)) as source:
        before = list(source.iterdump())
    (tmp_path / "move.yaml").write_text(json.dumps(config))
    done = run_command("exporter", "--move-ledger", "--config", tmp_path / "move.yaml")
    assert (done.returncode, done.stderr) == (0, "")
    assert move(config) is None

    with closing(sqlite3.connect(file)) as source:
        assert list(source.iterdump()) == before
    with open_exporter(tmp_path, config["exporter"]["ledger_url"]) as exporter:
        run_jobs(exporter)
        assert_has_the_attempts(exporter, tmp_path)
        assert_has_the_counters(exporter)


def test_nothing_is_copied_from_a_running_exporter_or_into_a_used_database(tmp_path, config):
    with pytest.raises(PodlightError, match="there is no SQLite ledger"):
        move(config)
    with InProcessExporter(tmp_path), pytest.raises(PodlightError, match="another exporter"):
        move(config)
    with pytest.raises(PodlightError, match=r"set exporter\.ledger_url"):
        move(config | {"exporter": {}})
    assert move(config)
    with InProcessExporter(tmp_path) as exporter:
        exporter.merge(PodFacts().whole())
    with pytest.raises(PodlightError, match="is not empty"):
        move(config)
