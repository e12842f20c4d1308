import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from io import BytesIO

import pytest
from msgspec.structs import replace

from podlight.ledger.backup import back_up, restore
from podlight.model.errors import PodlightError
from tests.support.exporter import InProcessExporter, run_command, run_exporter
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


@pytest.mark.parametrize("ledger_is_corrupt", [False, True])
def test_a_restore_drops_the_attempts_whose_end_it_would_never_learn(
    in_process, tmp_path, ledger_is_corrupt
):
    ended, running = (PodFacts(make_attempt(task)) for task in ("ended", "running"))
    in_process.merge(ended.up().started(), running.up().started())
    back_up(in_process.settings, backup := BytesIO())
    in_process.merge(ended.ended().exited().used().shipped())
    state = tmp_path / "other" if ledger_is_corrupt else tmp_path
    if ledger_is_corrupt:
        state.mkdir()
        (state / "ledger.db").write_bytes(b"not SQLite" * 100)

    restore(replace(in_process.settings, state_dir=str(state)), BytesIO(backup.getvalue()))
    with closing(sqlite3.connect(state / "ledger.restored")) as restored:
        tasks = {task for (task,) in restored.execute("SELECT task_id FROM attempts")}
        (open_pods,) = restored.execute("SELECT count(*) FROM pods WHERE ended_at IS NULL")
        (messages,) = restored.execute("SELECT count(*) FROM outbox")
    assert tasks == ({"load"} if ledger_is_corrupt else {"load", "running"})
    assert open_pods == messages == ((0,) if ledger_is_corrupt else (1,))


@pytest.mark.parametrize("kept", [0, 10, 20_000])
def test_a_backup_that_was_cut_short_replaces_nothing(in_process, kept):
    back_up(in_process.settings, backup := BytesIO())
    with pytest.raises(PodlightError, match="not a whole backup"):
        restore(in_process.settings, BytesIO(backup.getvalue()[:kept]))
    in_process.restart()
    assert len(in_process.attempts()) == 1


@pytest.mark.parametrize("option", ["--backup", "--restore"])
def test_a_killed_backup_or_restore_leaves_no_copy(in_process, tmp_path, option):
    before = {one for one in tmp_path.rglob("*") if one.is_file()}
    command = [sys.executable, "-m", "podlight", "exporter", option]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pipesize": 4096}
    with subprocess.Popen(
        command, env=os.environ | {"PODLIGHT_STATE_DIR": str(tmp_path)}, **pipes
    ) as process:
        if option == "--backup":
            assert process.stdout.read(6) == b"SQLite"
        else:
            process.stdin.write(bytes(1 << 20))
            process.stdin.flush()
        assert process.poll() is None
        process.kill()

    assert {one for one in tmp_path.rglob("*") if one.is_file()} == before


def test_the_exporter_deletes_a_copy_that_was_left_behind(tmp_path):
    with run_exporter(tmp_path) as exporter:
        (state,) = [one.parent for one in tmp_path.rglob("ledger.db")]
        (state / "copy-old").mkdir()
        (state / "copy-old" / "ledger.db").write_bytes(b"SQLite")
        exporter.stop()
        exporter.start()
        assert not (state / "copy-old").exists()


def test_a_backup_does_not_disturb_a_restore_in_progress(in_process):
    back_up(in_process.settings, backup := BytesIO())

    class Interrupted(BytesIO):
        def read(self, size):
            back_up(in_process.settings, BytesIO())
            return super().read(size)

    restore(in_process.settings, Interrupted(backup.getvalue()))
    in_process.restart()
    assert len(in_process.attempts()) == 1
