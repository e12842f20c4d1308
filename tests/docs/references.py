"""Writes the configuration and metric references from the code. `make docs` runs it."""

import ast
import inspect
import itertools
import json
from pathlib import Path

import msgspec
from msgspec import inspect as schemas

from podlight.config.base import Endpoint
from podlight.config.settings import Settings
from podlight.model.metrics.catalog import list_metrics

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = "<!-- `make docs` writes this page from the code. -->"

CONFIGURATION = """\
One YAML file configures every part: pass `--config`, or set `PODLIGHT_CONFIG`. Any key can also
come from the environment, which outranks the file: `loki.url` is `PODLIGHT_LOKI__URL`, and a list
is written as in YAML, `[a, b]`.

A wrong value or an unknown key stops a command with a message that names it; the plugin only warns.
Unknown variables are ignored, since Kubernetes injects `PODLIGHT_…` ones for Podlight's Services.
The file may be at most 1 MiB. Give secrets as files or in the environment; they are never printed.

```yaml
cluster: prod
loki: {url: "http://loki:3100"}
installs:
  payments:
    namespaces: [payments, payments-jobs]
    team: finance
    splunk: {url: "https://splunk:8088", token_file: /secrets/payments, index: payments}
```
"""

METRICS = """\
Every series also has a `cluster` label. None carries a run id, a map index or a task pod's name.
[Attempts](attempts.md#metrics) says when an attempt is counted.
"""


def describe_keys(section):
    """Each key's description: the string under it in the class or in one of its bases."""
    found = {}
    for base in reversed(section.__mro__):
        if base.__module__.startswith("podlight"):
            body = ast.parse(inspect.getsource(base)).body[0].body
            for key, text in itertools.pairwise(body):
                if isinstance(key, ast.AnnAssign) and isinstance(text, ast.Expr):
                    found[key.target.id] = text.value.value
    return found


def find_section(schema):
    """The section within a key's type, and what leads from the key to it."""
    match schema:
        case schemas.StructType():
            return schema, ""
        case schemas.UnionType():
            return next(filter(None, map(find_section, schema.types)), None)
        case schemas.DictType() if inner := find_section(schema.value_type):
            return inner[0], f".<name>{inner[1]}"
        case schemas.VarTupleType() if inner := find_section(schema.item_type):
            return inner[0], f"[]{inner[1]}"
    return None


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def write_configuration():
    titles = {Settings: "Top level", Endpoint: "Any server"}
    waiting = [schemas.type_info(Settings), schemas.type_info(Endpoint)]
    page = ["# Configuration", "", GENERATED, "", CONFIGURATION]
    for schema in waiting:
        section = schema.cls
        page += [f"## {titles[section]}", "", cell(section.__doc__), ""]
        inherited = ()
        if issubclass(section, Endpoint) and section is not Endpoint:
            inherited = Endpoint.__struct_fields__
            page += ["It also takes the keys of [any server](#any-server).", ""]
        page += ["| Key | Default | Meaning |", "|---|---|---|"]
        descriptions = describe_keys(section)
        for field in (field for field in schema.fields if field.name not in inherited):
            meaning = descriptions.get(field.name, "")
            if inner := find_section(field.type):
                if inner[0].cls not in titles:
                    parent = "" if section is Settings else titles[section].strip("`") + "."
                    titles[inner[0].cls] = f"`{parent}{field.name}{inner[1]}`"
                    waiting.append(inner[0])
                title = titles[inner[0].cls]
                anchor = "".join(
                    c for c in title.lower().replace(" ", "-") if c.isalnum() or c in "_-"
                )
                meaning += f" See [{title}](#{anchor})."
            assert meaning, f"{section.__name__}.{field.name} has no description"
            page.append(f"| `{field.name}` | {show_default(field)} | {cell(meaning)} |")
        page.append("")
    return "\n".join(page)


def show_default(field):
    if field.required:
        return "required"
    value = field.default if field.default is not msgspec.NODEFAULT else field.default_factory()
    if isinstance(value, msgspec.Struct) or value in (None, "", (), {}):
        return ""
    return f"`{cell(value if isinstance(value, str) else json.dumps(msgspec.to_builtins(value)))}`"


def write_metrics():
    page = ["# Metrics", "", GENERATED, "", METRICS]
    metrics = list_metrics().values()
    for title, of_agent in (("The exporter", False), ("The agent", True)):
        page += [f"## {title}", "", "| Metric | Type | Labels | Meaning |", "|---|---|---|---|"]
        page += [
            f"| `{one.name}` | {one.kind} | {', '.join(one.labels)} | {cell(one.help)} |"
            for one in metrics
            if one.name.startswith("podlight_agent_") == of_agent
        ]
        page.append("")
    return "\n".join(page)


PAGES = {"configuration.md": write_configuration, "metrics.md": write_metrics}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write())
