import subprocess

import pytest
import yaml

from podlight.config.load import load_settings
from tests.chart.rendering import LOKI, Rendered
from tests.cluster.harness.layout import BIN, CHART

pytestmark = pytest.mark.cluster


def test_the_notes_print_the_values_that_connect_airflow_to_the_exporter():
    command = [BIN / "helm", "install", "podlight", CHART, "--namespace=ops", "--dry-run=client"]
    command += [f"--set=loki.url={LOKI['url']},config.exporter.install_tokens_secret=teams"]
    notes = subprocess.check_output(command, text=True).partition("NOTES:")[2]
    url, token = yaml.safe_load(notes[notes.index("  apiServer:") :])["apiServer"]["env"]
    exporter = load_settings(environ={url["name"]: url["value"], token["name"]: "t"}).exporter
    service = Rendered({"loki": LOKI}, namespace="ops").one("Service", "exporter")
    name, port = service["metadata"]["name"], service["spec"]["ports"][0]["port"]
    assert (exporter.url, exporter.token) == (f"http://{name}.ops.svc:{port}", "t")
    assert f"create secret generic {token['valueFrom']['secretKeyRef']['name']} " in notes
    assert "patch secret teams --namespace ops" in notes
