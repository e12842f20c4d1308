"""The chart's schema agrees with the settings' loader. This needs no Helm."""

import json

import pytest
from jsonschema import Draft7Validator
from msgspec import inspect

from podlight.config.load import load_settings
from podlight.config.settings import Settings
from podlight.model.errors import PodlightError
from tests.chart.schema import STORES, TOP_LEVEL, build_files, build_schema

URL = "http://host:1"
SAMPLES = [
    *(None, True, 0, 1, 20, -1, 0.5, 2000, 10**10, "20", "0", "-1", "0.5", "No", "word", "Text"),
    *(URL, "host:1", "a/b", "a,b", ["word"], ["a/b"], [1], {"a": "b"}, [{"a": "b"}]),
    *("1h 30min", "06:30 mon-fri", "25:00"),
]
# The chart has no local store, and needs `cluster` as text.
SECTIONS = [one for one in Settings.__struct_fields__ if one not in ("local", "cluster")]
REQUIRED = {"url": URL, "labels": {}, "dag": "etl"}


def list_keys(kind, wrap=lambda value: value, path=""):
    """Each setting that is not a section, and what makes a whole configuration of its value."""
    match kind:
        case inspect.StructType():
            base = {one.name: REQUIRED.get(one.name) for one in kind.fields if one.required}
            if {"url", "url_file"} <= {one.name for one in kind.fields}:
                base["url_file"] = "/url"
            if kind.cls.__name__ == "PodRule":
                base["namespaces"] = ["a"]
            if kind.cls.__name__ == "DagDeadline":
                base["within"] = "2h"
            for field in kind.fields:
                yield from list_keys(
                    field.type,
                    lambda value, key=field.name: wrap(base | {key: value}),
                    f"{path}.{field.name}",
                )
        case inspect.UnionType():
            sections = [one for one in kind.types if isinstance(one, inspect.StructType)]
            yield from list_keys(sections[0], wrap, path) if sections else [(path, wrap)]
        case inspect.DictType(value_type=inspect.StructType()):
            yield from list_keys(kind.value_type, lambda value: wrap({"a": value}), path)
        case inspect.VarTupleType(item_type=inspect.StructType()):
            yield from list_keys(kind.item_type, lambda value: wrap([value]), path)
        case _:
            yield path, wrap


def is_loaded(configuration, file):
    file.write_text(json.dumps(configuration))
    try:
        return bool(load_settings(file, {}))
    except PodlightError:
        return False


def test_the_generated_files_are_current():
    stale = [path.name for path, text in build_files().items() if path.read_text() != text]
    assert not stale, "run `make docs`"


@pytest.mark.parametrize("section", SECTIONS)
def test_the_schema_takes_exactly_what_the_loader_takes(section, tmp_path):
    validator = Draft7Validator(build_schema())
    # The templates check these, with the other keys or the environment at hand.
    in_templates = (".url_file", ".routes.url", ".nodes.labels", "clude.namespaces")
    # An install's stores and a store's `read` are the same sections again.
    repeats = (".read.", ".installs.local", *(f".installs.{kind}." for kind in STORES))
    differences = []
    for path, wrap in list_keys(inspect.type_info(Settings)):
        if path.split(".")[1] != section or path.endswith(in_templates):
            continue
        for sample in () if any(one in path for one in repeats) else SAMPLES:
            configuration = wrap(sample)
            values = configuration if section in TOP_LEVEL else {"config": configuration}
            loaded = is_loaded(configuration, tmp_path / "podlight.yaml")
            if validator.is_valid(values) != loaded:
                differences.append(f"{path}={sample!r}: the loader says {loaded}")
    assert not set(differences) - {".tracker.prices.currency=True: the loader says True"}
