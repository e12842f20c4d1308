"""Podlight as users install it: outside the checkout, and with no development dependency."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.plugin.test_wheel import run_uv, wheel  # noqa: F401
from tests.support.airflow import ROOT
from tests.support.exporter import run_command, run_exporter
from tests.support.facts import PodFacts
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.airflows, pytest.mark.xdist_group("installed")]


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def git_url(tmp_path):
    """A repository of the files that this one tracks, as they are now."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (["init"], ["add", "--force", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step, cwd=copy)
    return f"git+{copy.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Shared, so that the dependencies are installed and compiled once."""
    folder = tmp_path_factory.mktemp("installed")
    run_uv("venv", "-p", sys.executable, folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_migrations_templates_dashboards_and_the_demos_dag_are_found(
    source, environment, request, tmp_path, monkeypatch
):
    python = environment / "bin/python"
    wanted = f"podlight[collector] @ {request.getfixturevalue(source)}"
    pins = ("--constraint", ROOT / "requirements.txt")
    run_uv("pip", "install", "-p", python, *pins, "--reinstall-package", "podlight", wanted)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir(tmp_path)

    with run_exporter(tmp_path, local={"path": str(tmp_path / "logs")}) as exporter:
        assert exporter.send(PodFacts(start=time.time() - 3600).whole().facts) == 204
        wait_for(lambda: exporter.metric("task_cost_total"), "the attempt to be charged")
        report = run_command("report", "--config", exporter.config_file)
    assert "etl" in report.stdout.partition("<body")[2], report.stderr

    exported = run(environment / "bin/podlight", "dashboards", "export", "out").split()
    shipped = (ROOT / "dashboards/podlight_dashboards/generated").iterdir()
    assert {file.name for file in shipped} < {Path(file).name for file in exported}

    demo = Path(run(python, "-c", "import podlight.demo as one; print(one.__file__)").strip())
    assert demo.is_relative_to(environment)
    assert list(demo.with_name("dags").glob("*.py"))
    assert "its `demo` extra" in run_command("demo").stderr
