"""Installing Podlight into an Airflow environment."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.airflow import OTHER_VERSIONS, ROOT, find_python

pytestmark = pytest.mark.airflows


def run_uv(*arguments):
    command = [Path(sys.executable).with_name("uv"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run_uv("build", "--wheel", "--no-build-isolation", "-p", sys.executable, "-o", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("version", OTHER_VERSIONS)
def test_the_wheel_changes_the_version_of_no_package(wheel, version, tmp_path):
    before = Path(find_python(version)).parents[1] / "pins.txt"
    python = tmp_path / "bin/python"
    run_uv("venv", "-p", sys.executable, tmp_path)
    run_uv("pip", "sync", "-p", python, before)
    run_uv("pip", "install", "-p", python, wheel)
    pins, after = before.read_text().split(), run_uv("pip", "freeze", "-p", python).splitlines()
    assert any(pin.startswith(f"apache-airflow=={version}") for pin in pins)
    assert set(pins) < set(after)
