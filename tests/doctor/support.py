"""Runs the doctor, and picks among its findings."""

import json
import os
import subprocess
import sys

import msgspec

from podlight.config.settings import Settings


def make_settings(**settings):
    return msgspec.convert({"kubernetes": False, **settings}, Settings)


def run_doctor(*arguments, python=sys.executable, env=None):
    """The exit code and the findings, with none of this environment's settings."""
    ours = ("PODLIGHT_", "AIRFLOW", "PYTHONDONTWRITEBYTECODE")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [python, "-m", "podlight", "doctor", "--json", *map(str, arguments)]
    done = subprocess.run(command, env=clean | (env or {}), capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def list_statuses(findings):
    return [(finding["check"], finding["status"]) for finding in findings]
