"""A class name has one meaning in the source, so that a search for it finds one thing."""

import ast
from collections import defaultdict

from tests.docs.references import DOCS


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for folder in ("airflow_plugin", "collector", "dashboards"):
        for file in sorted((DOCS.parent / folder).rglob("*.py")):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name.lstrip("_")].append(str(file.relative_to(DOCS.parent)))

    clashes = [f"{name}: {', '.join(files)}" for name, files in places.items() if files[1:]]
    assert places
    assert not clashes, "\n".join(clashes)
