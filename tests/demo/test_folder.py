import pytest

from podlight.config.load import load_settings
from podlight.demo.folder import CONFIG, claim_folder, pass_stores, write_config
from podlight.model.errors import PodlightError


def test_a_folder_with_other_files_is_refused_and_kept(tmp_path):
    (tmp_path / "airflow").mkdir()
    with pytest.raises(PodlightError, match="holds other files"), claim_folder(tmp_path):
        pass
    assert [entry.name for entry in tmp_path.iterdir()] == ["airflow"]


def test_an_earlier_demo_is_replaced_but_not_what_the_user_added(tmp_path):
    with claim_folder(tmp_path):
        (tmp_path / "airflow").mkdir()
        (tmp_path / "notes.txt").touch()
    with claim_folder(tmp_path):
        assert not (tmp_path / "airflow").exists()
        assert (tmp_path / "notes.txt").exists()


def test_a_second_demo_in_one_folder_is_refused(tmp_path):
    second = claim_folder(tmp_path)
    with claim_folder(tmp_path), pytest.raises(PodlightError, match="another demo"), second:
        pass


def test_a_folder_that_cannot_be_made_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PodlightError, match="cannot use"), claim_folder(tmp_path / "file/demo"):
        pass


def test_the_users_stores_reach_the_agent_but_not_the_disk(tmp_path):
    given = load_settings(
        environ={"PODLIGHT_SPLUNK__URL": "http://127.0.0.1:1", "PODLIGHT_SPLUNK__TOKEN": "hush"}
    )
    write_config(tmp_path, given, "http://127.0.0.1:2")
    settings = load_settings(tmp_path / CONFIG, pass_stores(given))
    assert settings.splunk == given.splunk
    assert settings.local
    assert "hush" not in (tmp_path / CONFIG).read_text()
