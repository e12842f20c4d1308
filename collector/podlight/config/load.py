"""Reads the settings from the file and the environment."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from podlight.config.settings import Settings
from podlight.model.errors import PodlightError

PREFIX = "PODLIGHT_"
_NO_SETTING = re.compile(r"CONFIG|(\w+_)?(SERVICE_HOST|SERVICE_PORT\w*|PORT(_\d+_\w+)?)")
_MAPS = (inspect.StructType, inspect.DictType)
_CURLY = re.compile("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")
_SYNONYMS = {
    **dict.fromkeys(("cpu", "vcpu"), "core"),
    **dict.fromkeys(("gb", "mem", "memory", "ram"), "gib"),
    "mb": "mib",
}
BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def load_settings(file: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    """Read *file*, or the one in `PODLIGHT_CONFIG`, then let the environment override it."""
    source = file or environ.get(f"{PREFIX}CONFIG")
    variables = {name: value for name, value in environ.items() if name.startswith(PREFIX)}
    if not source and not variables:
        return Settings()

    schema = inspect.type_info(Settings)
    tree: dict[str, Any] = {}
    if source:
        from podlight.config.yaml_text import read_yaml

        if (written := read_yaml(Path(source))) is None:
            # The defaults could do harm in its place: they would cut a long retention short.
            raise _make_error(str(source), "it is empty; write {} if the defaults are meant")
        tree = _normalize(written, schema, "")
    for name, value in sorted(variables.items()):
        if value:
            _override(tree, schema, name, value)
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        raise _make_error(_name_key(tree, where.rstrip("`"), problem), problem) from None


def list_ignored(environ: Mapping[str, str]) -> list[str]:
    """The variables that look like settings but name none, less those that Kubernetes injects."""
    schema = inspect.type_info(Settings)
    return sorted(
        name
        for name in environ
        if name.startswith(PREFIX)
        and not _NO_SETTING.fullmatch(name.removeprefix(PREFIX))
        and not _find_key({}, schema, name)
    )


def _make_error(key: str, problem: str) -> PodlightError:
    return PodlightError(f"wrong configuration: {key + ': ' if key else ''}{problem}")


def _name_key(tree: dict[str, Any], where: str, problem: str) -> str:
    """Fill in the install's name, which msgspec leaves out of an error's path."""
    if where.startswith("installs[...]"):
        for name, install in tree["installs"].items():
            try:
                msgspec.convert({"installs": {name: install}}, Settings, strict=False)
            except msgspec.ValidationError as error:
                if str(error).startswith(problem):
                    return where.replace("[...]", f".{name}", 1)
    return where


def _choices(schema: inspect.Type) -> tuple[inspect.Type, ...]:
    return schema.types if isinstance(schema, inspect.UnionType) else (schema,)


def _child(schema: inspect.Type, key: str) -> inspect.Type | None:
    """The type of *key* within *schema*, or None if there is no such key."""
    for choice in _choices(schema):
        if isinstance(choice, inspect.StructType):
            return next((field.type for field in choice.fields if field.name == key), None)
        if isinstance(choice, inspect.DictType):
            return choice.value_type
    return None


def _normalize(value: Any, schema: inspect.Type, path: str) -> Any:
    """Refuse unknown keys, and accept what people type: blank keys, `yes`, one item for a list."""
    choices = _choices(schema)
    flag = BOOLEANS.get(value.strip().lower()) if isinstance(value, str) else None
    if flag is not None and any(isinstance(one, inspect.BoolType) for one in choices):
        return flag
    if listed := next((one for one in choices if isinstance(one, inspect.VarTupleType)), None):
        if isinstance(value, str) and "," in value:
            raise _make_error(path, "write a list as [a, b], or as ['a,b'] if that is one item")
        items = value if isinstance(value, list) else [value]
        return [
            _normalize(item, listed.item_type, f"{path}[{at}]") for at, item in enumerate(items)
        ]
    if isinstance(value, dict) and any(isinstance(one, _MAPS) for one in choices):
        normalized = {}
        for key, item in zip(map(str, value), value.values(), strict=True):
            if (child := _child(schema, key)) is None:
                raise _refuse_key(path, key, schema)
            if item is not None:
                normalized[key] = _normalize(item, child, f"{path}.{key}" if path else key)
            elif isinstance(schema, inspect.DictType):
                normalized[key] = {}
        return normalized
    if not path:
        raise _make_error("", "the file must hold `key: value` lines")
    return _normalize_text(value.strip(), schema, path) if isinstance(value, str) else value


def _normalize_text(text: str, schema: inspect.Type, path: str) -> object:
    if _CURLY.fullmatch(text):
        raise _make_error(path, "it stands in curly quotes: type straight ones")
    if isinstance(schema, inspect.LiteralType):
        if text.lower() not in schema.values:
            raise _make_error(path, f"it must be one of {', '.join(map(str, schema.values))}")
        return text.lower()
    return text


def _refuse_key(path: str, key: str, schema: inspect.Type) -> PodlightError:
    """What follows the name is not shown: `{token:secret}` is one key to YAML."""
    name = re.split(r"[^\w\s.-]", key)[0]
    structs = (one for one in _choices(schema) if isinstance(one, inspect.StructType))
    known = [field.name for struct in structs for field in struct.fields]
    hint = "; a colon and a space must follow it" if name in known else _suggest_key(name, known)
    return _make_error(".".join(filter(None, [path, name.strip()])), f"unknown key{hint}")


def _suggest_key(name: str, known: list[str]) -> str:
    """A near miss is one slip or one usual word away. `cpu_hour` must not suggest `gpu_hour`."""
    from difflib import get_close_matches

    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name.strip()).lower().split("_")
    near = get_close_matches("_".join(_SYNONYMS.get(one, one) for one in words), known, 1, 0.75)
    return f"; is it {near[0]}?" if near else f"; the keys here are {', '.join(known)}"


def _find_key(
    tree: dict[str, Any], schema: inspect.Type, variable: str
) -> tuple[list[str], inspect.Type] | None:
    """The path and the type of the key that a variable names."""
    path = []
    for spelled in variable.removeprefix(PREFIX).split("__"):
        # A variable's name has no hyphen and no case, while an install's name may.
        known = {re.sub(r"\W", "_", key).upper(): key for key in tree}
        key = known.get(spelled.upper(), spelled.lower())
        if (child := _child(schema, key)) is None:
            return None
        path.append(key)
        schema, tree = child, tree[key] if isinstance(tree.get(key), dict) else {}
    return path, schema


def _override(tree: dict[str, Any], schema: inspect.Type, variable: str, text: str) -> None:
    """Set one variable's value. One that names no key is ignored: Kubernetes injects such."""
    if not (found := _find_key(tree, schema, variable)):
        return
    path, schema = found
    value: Any = text
    if text[0] in "[{" and not any(isinstance(one, inspect.StrType) for one in _choices(schema)):
        from podlight.config.yaml_text import parse_yaml

        value = parse_yaml(text.encode(), variable)
    for key in path[:-1]:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    tree[path[-1]] = _normalize(value, schema, ".".join(path))
