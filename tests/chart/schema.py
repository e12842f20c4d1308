"""Writes the chart's schema, and what its templates know of the settings. `make docs` runs it.

The schema accepts what `podlight.config.load` does: `--set` gives 0.5 as text and a tenant 123 as a
number, so each scalar may have either form, and one item may stand for a list.
"""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import get_args

from msgspec import inspect

from podlight.config.agent import Agent, PodRule
from podlight.config.base import Endpoint
from podlight.config.databases import Login
from podlight.config.exporter import Exporter
from podlight.config.load import BOOLEANS
from podlight.config.plugin import Plugin
from podlight.config.settings import INSTALL_NAME, Install, Settings
from podlight.config.stores import Otlp, Stores
from podlight.config.tracker import DagDeadline, Route, Tracker
from podlight_dashboards.alerts import Severity
from podlight_dashboards.rules import ALERTS, INSTALL_THRESHOLDS, THRESHOLDS

CHART = Path(__file__).parents[2] / "daemonset"
_KINDS = {field.name: field.type.types[0].cls for field in inspect.type_info(Stores).fields}
STORES = [kind for kind, section in _KINDS.items() if issubclass(section, Endpoint)]
"""The chart takes only the stores that are servers: a pod has nowhere to keep a local one."""
TOP_LEVEL = ["cluster", *STORES, "installs", "only_installs"]
"""The settings that are values of their own. All others are under `config`."""

_STRING, _BOOLEAN, _OBJECT = ({"type": name} for name in ("string", "boolean", "object"))
_STRINGS = {"type": "array", "items": _STRING}
_OBJECTS = {"type": "array", "items": _OBJECT}
_LABELS = {"type": "object", "additionalProperties": _STRING}
_NUMBER = r"[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?"
# Helm quotes a value that misses its pattern, so one with a password is left to the templates.
_PASSWORD = ".*://[^/:@]*:[^/]+@.*"
_URL = rf"^(|https?://[^\s/]\S*|{_PASSWORD})$"
_PORT = r"([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_ZONES = sorted(files("tzdata").joinpath("zones").read_text().split())


def _text(pattern):
    return {"type": "string", "pattern": pattern}


# What the sections' `__post_init__` require of single keys, which their types do not say.
_ACCOUNT = _text("^[^/]+/[^/]+$")
_NETWORK = _text(r"^([0-9]+(\.[0-9]+){3}|[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,})(/[0-9.]+)?$")
_HEADERS = {"propertyNames": _text("^[A-Za-z0-9_.-]+$")}
_AGE = _text(r"(?i)^(|\s*([0-9]+(\.[0-9]+)? ?(s|min|m|h|d) ?)+\s*)$")
_KEY_RULES = {
    (DagDeadline, "by"): _text(r"^(|\s*([01]?[0-9]|2[0-3]):[0-5][0-9](\s.*)?)$"),
    (DagDeadline, "within"): _AGE,
    (DagDeadline, "max_age"): _AGE,
    (Exporter, "metrics_networks"): {"then": {"items": _NETWORK}, "else": _NETWORK},
    (Agent, "listen"): _text(f":{_PORT}$"),
    (Exporter, "listen"): _text(f":{_PORT}$"),
    (Exporter, "ledger_url"): {},
    (Exporter, "agent_accounts"): {"then": {"items": _ACCOUNT}, "else": _ACCOUNT},
    (Plugin, "forward"): _text(f"^(|[^:/][^/]*:{_PORT})$"),
    (Login, "url"): _text(rf"^(|(postgres|postgresql|mysql|mariadb)(\+\w+)?://.*|{_PASSWORD})$"),
    (Otlp, "headers"): _HEADERS,
    (Otlp, "header_files"): _HEADERS,
    (Route, "url"): {},
    (Endpoint, "url"): _text(_URL) | {"minLength": 1},
    # Helm would print every choice of a plain `enum`.
    (Tracker, "timezone"): {
        "if": {"enum": [*_ZONES, None]},
        "else": {"const": "a time zone's name"},
    },
    (Settings, "installs"): {
        "propertyNames": _text(f"^{INSTALL_NAME.pattern}$") | {"not": _text(r"\.namespace$")}
    },
}
_SECTION_RULES = {
    PodRule: {"minProperties": 1},
    DagDeadline: {
        "anyOf": [
            {"required": [key], "properties": {key: {"type": "string", "minLength": 1}}}
            for key in ("by", "within", "max_age")
        ]
    },
    Route: {
        "if": {"properties": {"report": {"const": True}}, "required": ["report"]},
        "then": {"properties": {"tags": {"maxItems": 0, "type": "array"}}},
    },
}


def _closed(**properties):
    """An object with only these keys. `propertyNames` makes Helm list them beside a wrong one."""
    return {
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "propertyNames": {"enum": list(properties)},
    }


def _match_words(words):
    """A pattern for any of *words*, in any case. Go's and Python's regular expressions agree."""
    return f"(?i)^({'|'.join(map(re.escape, words))})$"


def _describe_number(kind):
    is_integer = isinstance(kind, inspect.IntType)
    bounds = {"exclusiveMinimum": kind.gt, "minimum": kind.ge, "maximum": kind.le}
    # Bounds apply only to numbers, so an integer in quotes is held to their number of digits.
    digits = f"{len(str(kind.ge or 0))},{len(str(kind.le)) if kind.le else ''}"
    return {
        "type": ["integer" if is_integer else "number", "string"],
        "pattern": f"^[0-9]{{{digits}}}$" if is_integer else f"^{_NUMBER}$",
        **{name: bound for name, bound in bounds.items() if bound is not None},
        **({"not": {"type": "string", "pattern": "^[0.]+$"}} if kind.gt == 0 else {}),
    }


def _describe(kind, definitions):
    """The schema of a setting's type. Sections are added to *definitions*."""
    match kind:
        case inspect.StrType():
            pattern = {"pattern": kind.pattern} if kind.pattern else {}
            return {"type": "string" if pattern else ["string", "number", "boolean"], **pattern}
        case inspect.IntType() | inspect.FloatType():
            return _describe_number(kind)
        case inspect.BoolType():
            words = {"pattern": _match_words(BOOLEANS), "minimum": 0, "maximum": 1}
            return {"type": ["boolean", "string", "integer"], **words}
        case inspect.LiteralType():
            return {"type": "string", "pattern": _match_words(kind.values)}
        case inspect.VarTupleType():
            item = _describe(kind.item_type, definitions)
            alone = {"allOf": [item, {"pattern": "^[^,]*$"}]}
            return {"if": {"type": "array"}, "then": {"items": item}, "else": alone}
        case inspect.DictType():
            value = _describe(kind.value_type, definitions)
            is_section = isinstance(kind.value_type, inspect.StructType)
            return {**_OBJECT, "additionalProperties": _or_null(value) if is_section else value}
        case inspect.StructType():
            if kind.cls.__name__ not in definitions:
                definitions[kind.cls.__name__] = _describe_section(kind, definitions)
            return {"$ref": f"#/definitions/{kind.cls.__name__}"}
        case inspect.UnionType():
            first, *others = (
                _describe(one, definitions) for one in kind.types if one != inspect.NoneType()
            )
            return {"anyOf": [first, *others]} if others else first
    raise TypeError(f"the chart's schema has no form for {kind}")


def _or_null(schema):
    """A key that is left blank keeps its default."""
    if "type" in schema:
        kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        return schema | {"type": [*kinds, "null"]}
    return {"if": {"type": "null"}, "else": schema}


def _describe_section(section, definitions):
    properties = {}
    for field in section.fields:
        name = field.name
        if section.cls in (Settings, Install) and name in _KINDS.keys() - STORES:
            continue
        schema = _describe(field.type, definitions)
        is_url = name in ("url", "proxy") or name.endswith("_url")
        rules = (_KEY_RULES.get((base, name)) for base in section.cls.__mro__)
        usual = _text(_URL) if is_url else {}
        schema |= next((rule for rule in rules if rule is not None), usual)
        properties[name] = schema if field.required else _or_null(schema)
        if name.endswith("_file") or name == "install_tokens_dir":
            properties[f"{name.rpartition('_')[0]}_secret"] = {
                "type": ["string", "integer", "null"]
            }
        elif name.endswith("_files"):
            properties[f"{name.removesuffix('_files')}_secrets"] = _LABELS | _HEADERS
    required = [field.name for field in section.fields if field.required]
    rules = _SECTION_RULES.get(section.cls, {})
    return _closed(**properties) | ({"required": required} if required else {}) | rules


def _describe_workload(**own):
    """The values that the agent's pods and the exporter's have in common, and their *own*."""
    return _closed(
        **dict.fromkeys(("resources", "affinity", "podSecurityContext"), _OBJECT),
        **dict.fromkeys(
            ("nodeSelector", "podAnnotations", "podLabels", "serviceAccountAnnotations"), _LABELS
        ),
        **dict.fromkeys(
            ("tolerations", "env", "envFrom", "extraVolumes", "extraVolumeMounts"), _OBJECTS
        ),
        priorityClassName=_STRING,
        **own,
    )


def _describe_alerts():
    threshold = {"type": ["number", "string"], "minimum": 0, "pattern": f"^{_NUMBER}$"}
    names, address = [alert.name for alert in ALERTS], {"type": "string", "pattern": r"^\S*$"}
    return _closed(
        enabled=_BOOLEAN,
        labels=_LABELS,
        grafanaUrl=address,
        runbookUrl=address,
        disabled={"type": "array", "items": {"enum": names}},
        severities=_closed(**{name: {"enum": get_args(Severity)} for name in names}),
        thresholds=_closed(**dict.fromkeys(THRESHOLDS, threshold)),
        installs={
            **_OBJECT,
            "additionalProperties": _closed(**dict.fromkeys(INSTALL_THRESHOLDS, threshold)),
        },
    )


def build_schema():
    definitions = {}
    config = _describe_section(inspect.type_info(Settings), definitions)["properties"]
    settings = {name: config.pop(name) for name in TOP_LEVEL}
    for kind in STORES:  # values.yaml has `{}` for a store that is not set.
        settings[kind] = {"if": {"const": {}}, "else": settings[kind]}
    settings["cluster"] = {"type": "string", "minLength": 1}
    path = _text("^/")
    values = _closed(
        **{"global": _OBJECT},
        **settings,
        config=_closed(**config),
        image=_closed(
            repository={"type": "string", "minLength": 1},
            tag=_STRING,
            digest={"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
            pullSecrets=_STRINGS,
        ),
        fullnameOverride=_STRING,
        agent=_describe_workload(
            preempt=_BOOLEAN,
            maxSurge={"type": ["integer", "string"], "minimum": 1, "pattern": "^[1-9][0-9]*%$"},
            hostPaths=_closed(logs=path, cgroup=path, proc=path, state=path),
        ),
        exporter=_describe_workload(
            replicas={"type": "integer", "minimum": 1},
            moveLedger=_BOOLEAN,
            persistence=_closed(
                enabled=_BOOLEAN, size=_STRING, storageClass=_STRING, existingClaim=_STRING
            ),
        ),
        podMonitor=_closed(enabled=_BOOLEAN, labels=_LABELS),
        alerts=_describe_alerts(),
        dashboards=_closed(
            enabled=_BOOLEAN, namespace=_STRING, labels=_LABELS, annotations=_LABELS
        ),
        networkPolicy=_closed(enabled=_BOOLEAN, **{"from": _OBJECTS}),
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "`make docs` writes this file from the settings.",
        **values,
        "definitions": definitions,
    }


def build_files():
    known = {
        "stores": STORES,
        "topLevel": TOP_LEVEL,
        "falseWords": [word for word, value in BOOLEANS.items() if not value],
        "nodeLabels": Exporter().node_labels,
    }
    return {
        CHART / "values.schema.json": json.dumps(build_schema(), indent=1) + "\n",
        CHART / "templates" / "_constants.tpl": (
            "{{/* `make docs` writes this from the settings. */}}\n"
            f'{{{{- define "podlight.constants" -}}}}\n'
            f"{json.dumps(known, indent=1)}\n{{{{- end -}}}}\n"
        ),
    }


if __name__ == "__main__":
    for path, text in build_files().items():
        path.write_text(text)
