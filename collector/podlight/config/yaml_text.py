"""Reads YAML with every scalar left as text, so that the settings' types decide what it means."""

from pathlib import Path
from typing import Any

import yaml

from podlight.model.errors import PodlightError

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_QUOTE_IT = "a value that begins with &, * or ! must stand in quotes"


class _TextLoader(yaml.SafeLoader):
    """Keeps `team: no` and `tenant: 007` as typed, and refuses a key that is given twice."""

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """YAML would drop a password such as `&abc`, and quote `*abc` or `!abc` in an error."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            needs_quotes = event.anchor not in self.anchors
        else:
            is_blank = isinstance(event, yaml.ScalarEvent) and not (event.value or event.style)
            needs_quotes = event.tag not in (None, self.DEFAULT_SCALAR_TAG) or (
                event.anchor and is_blank
            )
        if needs_quotes:
            raise yaml.MarkedYAMLError(None, None, _QUOTE_IT, event.start_mark)
        return super().compose_node(parent, index)

    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases are counted each time that they are used: a few can stand for billions of values.
        waiting, count = [node], 0
        while waiting:
            current = waiting.pop()
            count += 1
            if count > MAX_VALUES:
                raise yaml.MarkedYAMLError(problem=f"it holds more than {MAX_VALUES:,} values")
            if isinstance(current, yaml.SequenceNode):
                waiting += current.value
            elif isinstance(current, yaml.MappingNode):
                _refuse_repeats([key for key, _ in current.value])
                waiting += [value for _, value in current.value]
        return super().construct_document(node)


def _refuse_repeats(keys: list[yaml.Node]) -> None:
    seen = set()
    for key in keys:
        if (name := str(key.value)) in seen:
            raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
        seen.add(name)


def parse_yaml(data: bytes, source: str) -> Any:
    """Parse *data*. An error names the line but does not quote it, as it may hold a secret."""
    try:
        return yaml.load(data, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise PodlightError(f"wrong configuration: {source}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise PodlightError(f"wrong configuration: {source} is not UTF-8 text") from None
    except RecursionError:
        raise PodlightError(f"wrong configuration: {source} is nested too deeply") from None


def read_yaml(file: Path) -> Any:
    """Parse a file of at most `MAX_BYTES`."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise PodlightError(f"cannot read the configuration {file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise PodlightError(f"wrong configuration: {file} is larger than 1 MiB")
    return parse_yaml(data, str(file))
