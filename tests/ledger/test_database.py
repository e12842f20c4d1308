import msgspec
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from podlight.config.settings import Settings
from podlight.ledger.database import read_ledger
from podlight.ledger.schema import metadata
from podlight.ledger.writer import open_ledger
from podlight.model.errors import PodlightError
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
