"""Checks every dashboard against Grafana's JSON schema, which the SDK's wheel does not include."""

import json
import sys
from pathlib import Path

import jsonschema

from tests.dashboards.shipped import DASHBOARDS


def main():
    schema = json.loads(Path(sys.argv[1]).read_text())
    # The schema turns "any type" into "object", which even the SDK's own overrides do not fit.
    schema["definitions"]["MatcherConfig"]["properties"]["options"] = {"type": "string"}
    schema["definitions"]["DynamicConfigValue"]["properties"]["value"] = {}
    validator = jsonschema.Draft7Validator(schema)
    errors = [
        f"{name}: {error.json_path}"
        for name, board in DASHBOARDS.items()
        for error in validator.iter_errors(board)
    ]
    if errors:
        sys.exit("\n".join(errors))
    print(f"all {len(DASHBOARDS)} dashboards fit the schema")


if __name__ == "__main__":
    main()
