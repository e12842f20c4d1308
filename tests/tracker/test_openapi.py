"""The OpenAPI document, and a real exporter held to it by schemathesis."""

import subprocess
import sys
import time
from typing import get_args

import pytest

from podlight.tracker.openapi import PATH, build_document
from podlight.tracker.requests import ApiRequest
from tests.pages.seeding import LATEST, list_month
from tests.support.exporter import run_exporter

_CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)
_KNOWN_IDS = f"""
[parameters]
"query.dag_id" = "orders"
"query.task_id" = "load"
"query.run_id" = "{LATEST}"
"""


def test_every_request_is_described_and_takes_the_allowed_dags():
    document = build_document()
    for request in get_args(ApiRequest):
        assert document["paths"][request.PATH]["post"]["summary"].startswith("Asks")
        assert "dag_ids" in document["components"]["schemas"][request.__name__]["properties"]


@pytest.mark.servers
def test_the_exporter_answers_as_its_document_says(tmp_path):
    """A GET names a task that is on record, so that whole answers are checked. A POST is random."""
    (config := tmp_path / "schemathesis.toml").write_text(_KNOWN_IDS)
    settings = {"exporter": {"token": "token"}, "local": {"path": str(tmp_path / "store")}}
    with run_exporter(tmp_path / "exporter", **settings) as exporter:
        for source in list_month(time.time(), days=6):
            assert exporter.send(source.facts) == 204
        command = [sys.executable, "-m", "schemathesis.cli", "--config-file", config, "run"]
        command += [exporter.url + PATH, "--header", "Authorization: Bearer token"]
        command += ["--checks", _CHECKS, "--phases", "fuzzing", "--max-examples", "15"]
        command += ["--seed", "1", "--generation-database", "none", "--no-shrink"]
        command += ["--suppress-health-check", "all", "--request-timeout", "60"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"Tested: {2 * len(get_args(ApiRequest))}" in done.stdout, done.stdout
