from io import BytesIO

import pytest

from podlight.ledger.backup import back_up, restore
from podlight.model.errors import PodlightError
from tests.support.exporter import InProcessExporter, run_command
from tests.support.facts import PodFacts, make_attempt


@pytest.fixture
def in_process(tmp_path):
    with InProcessExporter(tmp_path) as in_process:
        in_process.merge(PodFacts().whole())
        yield in_process


def test_a_backup_of_a_ledger_in_use_comes_back_at_the_next_start(in_process, tmp_path):
    options = {"env": {"PODLIGHT_STATE_DIR": str(tmp_path)}, "text": False, "check": True}
    backup = run_command("exporter", "--backup", **options).stdout
    before = in_process.attempts()
    in_process.merge(PodFacts(make_attempt("later")).whole())
    run_command("exporter", "--restore", input=backup, **options)
    assert len(in_process.attempts()) == 2
    in_process.restart()
    assert in_process.attempts() == before
    assert in_process.metric("attempts_total") is None


@pytest.mark.parametrize("kept", [0, 10, 20_000])
def test_a_backup_that_was_cut_short_replaces_nothing(in_process, kept):
    back_up(in_process.settings, backup := BytesIO())
    with pytest.raises(PodlightError, match="not a whole backup"):
        restore(in_process.settings, BytesIO(backup.getvalue()[:kept]))
    in_process.restart()
    assert len(in_process.attempts()) == 1
