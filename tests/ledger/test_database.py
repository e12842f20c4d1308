import msgspec
import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from podlight.config.settings import Settings
from podlight.ledger.database import _MIGRATIONS, create_engine, find_url, read_ledger, upsert
from podlight.ledger.events import closing_lines
from podlight.ledger.schema import metadata, records
from podlight.ledger.writer import open_ledger
from podlight.model.errors import PodlightError
from podlight.model.evaluation import Progress
from tests.support.facts import PodFacts
from tests.support.waiting import free_port


def refusal(opening, **config):
    with pytest.raises(PodlightError) as raised, opening(msgspec.convert(config, Settings)):
        pass
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_the_migrations_build_the_schema(in_process):
    with in_process.ledger.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "podlight_version"})
        assert compare_metadata(context, metadata) == []


def test_the_upgrade_keeps_lines_that_are_due_and_marks_unknown_ends(tmp_path, ledger_url):
    given = {"state_dir": str(tmp_path), "exporter": {"ledger_url": ledger_url}}
    settings = msgspec.convert(given, Settings)
    engine = create_engine(find_url(settings))
    with engine.begin() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(_MIGRATIONS))
        command.upgrade(alembic, "0002")
        progress = msgspec.msgpack.encode([1, 2.0, True, None, {"wait": 7}, 9.0])
        ids = ["etl", "load", "r1", -1, 1, ""]
        record = msgspec.msgpack.encode(["pay", ids, 1.0, 1.0, {}, [], [], None, 0, 1.0, None])
        row = {"key": b"k", "open": False, "due_at": 9.0, "progress": progress, "record": record}
        upsert(connection, records, [row])
        connection.exec_driver_sql(
            "INSERT INTO attempts (key, install, dag_id, task_id, run_id, map_index, try_number, "
            "loop, state, began_at) "
            "SELECT key, '', '', '', '', -1, 1, '', 'unknown', 1 FROM records"
        )
    engine.dispose()
    with open_ledger(settings) as ledger, ledger.read() as connection:
        (lines,) = connection.execute(closing_lines.select())
        progress = connection.execute(records.select()).one().progress
    assert (lines.due_at, msgspec.msgpack.decode(lines.checksums)) == (9, {"wait": 7})
    assert msgspec.msgpack.decode(progress, type=Progress).counted_unknown


def test_a_ledger_has_one_writer(in_process):
    assert "another exporter" in refusal(open_ledger, **in_process.config)


def test_a_newer_ledger_is_refused_and_left_whole(in_process):
    in_process.merge(PodFacts().whole())
    with in_process.ledger.write() as transaction:
        transaction.connection.exec_driver_sql("UPDATE podlight_version SET version_num = '9999'")
    in_process.__exit__()
    assert "newer Podlight" in refusal(open_ledger, **in_process.config)
    assert "newer Podlight" in refusal(read_ledger, **in_process.config)
    assert len(in_process.attempts()) == 1


def test_a_command_makes_no_ledger(tmp_path):
    assert "there is no ledger" in refusal(read_ledger, state_dir=str(tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_state_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write to" in refusal(open_ledger, state_dir=str(tmp_path / "file/state"))


def test_a_file_that_is_no_ledger_is_left_alone(tmp_path):
    (tmp_path / "ledger.db").write_text("notes" * 1000)
    assert "not a database" in refusal(open_ledger, state_dir=str(tmp_path))
    assert (tmp_path / "ledger.db").read_text() == "notes" * 1000


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "no url"])
def test_a_bad_url_never_shows_its_password(scheme):
    url = f"{scheme}://podlight:hunter2@127.0.0.1:{free_port()}/ledger"
    assert "hunter2" not in refusal(open_ledger, exporter={"ledger_url": url})
