from io import BytesIO

import pytest

from podlight.ledger.backup import back_up, restore
from podlight.model.errors import PodlightError
from tests.support.exporter import Desk, run_command
from tests.support.facts import Story, make_attempt


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path) as desk:
        desk.merge(Story().whole())
        yield desk


def test_a_backup_of_a_ledger_in_use_comes_back_at_the_next_start(desk, tmp_path):
    options = {"env": {"PODLIGHT_STATE_DIR": str(tmp_path)}, "text": False, "check": True}
    backup = run_command("exporter", "--backup", **options).stdout
    before = desk.attempts()
    desk.merge(Story(make_attempt("later")).whole())
    run_command("exporter", "--restore", input=backup, **options)
    assert len(desk.attempts()) == 2
    desk.restart()
    assert desk.attempts() == before
    assert desk.metric("attempts_total") is None


@pytest.mark.parametrize("kept", [0, 10, 20_000])
def test_a_backup_that_was_cut_short_replaces_nothing(desk, kept):
    back_up(desk.settings, backup := BytesIO())
    with pytest.raises(PodlightError, match="not a whole backup"):
        restore(desk.settings, BytesIO(backup.getvalue()[:kept]))
    desk.restart()
    assert len(desk.attempts()) == 1
