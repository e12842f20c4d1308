"""What all commands have in common."""

import os
import subprocess
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from podlight.cli.app import build_app
from podlight.config.stores import Local
from tests.stores.sample import write
from tests.support.exporter import InProcessExporter, run_command
from tests.support.facts import PodFacts


@pytest.fixture
def print_log(tmp_path):
    write(Local(path=str(tmp_path)), ["Z\xfcrich"])

    def print_log(stdout, **env):
        env = {"PODLIGHT_LOCAL__PATH": str(tmp_path), "PYTHONUNBUFFERED": "", **env}
        arguments = ("logs", "etl", "--install", "airflow")
        streams = {"capture_output": False, "stdout": stdout, "stderr": subprocess.PIPE}
        done = run_command(*arguments, env=env, **streams)
        return done.returncode, done.stdout, done.stderr.splitlines()[1:]

    return print_log


def test_a_closed_pipe_ends_a_command_quietly(print_log):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert print_log(pipe) == (1, None, [])


def test_a_full_disk_is_named(print_log):
    with open("/dev/full", "w") as full:
        assert print_log(full) == (1, None, ["podlight: cannot write: No space left on device"])


def test_what_a_terminal_cannot_show_is_spelled_out(print_log):
    assert print_log(subprocess.PIPE, PYTHONIOENCODING="ascii") == (0, "load | Z\\xfcrich\n", [])


def test_an_argument_that_is_not_text_is_named(tmp_path):
    write(Local(path=str(tmp_path)), ["hello"])
    done = run_command("logs", "\udcff", env={"PODLIGHT_LOCAL__PATH": str(tmp_path)})
    assert done.stderr == "podlight: an argument or a variable is not UTF-8 text\n"


def test_a_terminal_obeys_nothing_in_an_error():
    assert "configuration \\x1b[31m:" in run_command("logs", "a", "--config", "\x1b[31m").stderr


def test_a_question_imports_no_slow_package_that_it_does_not_use(tmp_path):
    with InProcessExporter(tmp_path) as exporter:
        exporter.merge(PodFacts().whole())
    env = {"PYTHONPROFILEIMPORTTIME": "1", "PODLIGHT_STATE_DIR": str(tmp_path)}
    imports = run_command("explain", "etl", "load", env=env, check=True).stderr
    assert "sqlalchemy" in imports
    slow = "alembic", "jinja2", "numpy", "pydantic", "sqlalchemy.dialects.postgresql", "urllib3"
    assert [name for name in slow if name in imports] == []


def test_the_agent_starts_without_click(tmp_path):
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    done = run_command("agent", "--config", tmp_path / "absent.yaml", env=env)
    assert "cannot read the configuration" in done.stderr
    assert "click" not in done.stderr


def test_the_help_cuts_no_summary_short():
    summaries = CliRunner().invoke(build_app([]), ["--help"]).output.partition("Commands:")[2]
    assert "doctor" in summaries
    assert "..." not in summaries


def test_the_version_is_the_distributions():
    printed = CliRunner().invoke(build_app(["agent"]), ["--version"]).output
    assert printed == f"podlight {version('podlight')}\n"
