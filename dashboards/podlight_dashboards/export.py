"""Lists the files that the package ships, and writes them to a folder."""

from pathlib import Path

from podlight.model.errors import PodlightError
from podlight_dashboards.rules import AlertValues, format_rules, list_rules

GENERATED = Path(__file__).with_name("generated")
RULES = "podlight-rules.yaml"
ROUTING = Path(__file__).with_name("podlight-alertmanager.example.yaml")


def list_dashboards() -> list[Path]:
    return sorted(GENERATED.glob("*.json"))


def export_files(folder: Path, values: AlertValues) -> list[Path]:
    """Write the dashboards, the rules and the routing example. All are named `podlight-*`."""
    contents = {path.name: path.read_bytes() for path in (*list_dashboards(), ROUTING)}
    contents[RULES] = format_rules(list_rules(values)).encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise PodlightError(f"cannot write to {folder}: {error.strerror}") from None
    return [folder / name for name in contents]
