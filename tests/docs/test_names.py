"""Whatever the pages tell a reader to type exists."""

import re

import pytest
import yaml

from podlight.cli.app import build_app
from podlight.config.load import list_ignored
from podlight.model.metrics.catalog import list_metrics
from tests.docs.references import DOCS

ROOT = DOCS.parent


def find_names(pattern):
    texts = (page.read_text() for page in (ROOT / "README.md", *DOCS.glob("*.md")))
    names = {name for text in texts for name in re.findall(pattern, text, re.MULTILINE)}
    assert names
    return names


def test_every_variable_names_a_setting():
    variables = find_names(r"\bPODLIGHT_\w*[A-Z]\b")
    assert list_ignored(dict.fromkeys(variables)) == ["PODLIGHT_LOKI_URL"], "shown as a mistake"


def is_chart_value(key):
    values = yaml.safe_load((ROOT / "daemonset" / "values.yaml").read_text())
    section, name, *_ = key.split(".")
    return name in values.get(section, ())


def test_every_key_is_a_setting_or_a_value_of_the_chart():
    keys = find_names(r"`((?:agent|exporter|plugin|tracker|loki|splunk|local)(?:\.\w+)+)[`:]")
    variables = {
        "PODLIGHT_" + key.replace("_secret", "_file").replace(".", "__").upper(): key
        for key in keys
        if not (key.endswith(".com") or is_chart_value(key))
    }
    assert [variables[name] for name in list_ignored(variables)] == []


def test_every_metric_is_served():
    names = find_names(r"`(podlight_\w+?)(?:_bucket|_sum|_count)?[`{]")
    assert names - list_metrics().keys() == set()


def test_every_make_target_exists():
    rules = "".join(one.read_text() for one in (ROOT / "Makefile", *ROOT.glob("tests/**/*.mk")))
    targets = {
        name for line in re.findall(r"^([\w -]+):", rules, re.MULTILINE) for name in line.split()
    }
    targets |= {f"bench-{one.stem}" for one in ROOT.glob("tests/benchmarks/*.py")}
    assert find_names(r"(?:^|`)make ([a-z][\w-]*)") - targets <= {"bench-NAME"}


@pytest.mark.parametrize("name", sorted(build_app([]).commands.keys() - {"agent", "dashboards"}))
def test_every_option_is_its_commands(name):
    command = build_app([name]).commands[name]
    typed = " ".join(find_names(rf"\bpodlight {name}\b([^`#|\n]*)"))
    options = {option for one in command.params for option in one.opts}
    assert set(re.findall(r"--[a-z-]+", typed)) - options == set()


def test_every_path_in_the_architecture_exists():
    paths = re.findall(r"`(\w+/[\w/.]+)`", (DOCS / "architecture.md").read_text())
    roots = (ROOT, ROOT / "collector" / "podlight", ROOT / "airflow_plugin")
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
