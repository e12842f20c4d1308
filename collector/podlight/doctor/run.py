"""Decides which parts to check here, and checks them."""

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from podlight.config.agent import Agent
from podlight.config.exporter import Exporter
from podlight.config.load import PREFIX, list_ignored, load_settings
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, passed, warned
from podlight.model.errors import PodlightError

PARTS = ("airflow", "agent", "exporter")


def run_checks(
    config: Path | None, parts: Sequence[str], host: str, write: bool
) -> Iterator[tuple[str, Finding]]:
    """Each finding with its part. *host* is where the agents or the exporter run, if not here."""
    try:
        settings = load_settings(config)
    except PodlightError as error:
        remedy = "Correct it. Until then the plugin uses its defaults, and nothing else starts."
        yield "settings", failed("settings", str(error), remedy)
        return
    has_collector = bool(find_spec("cronsim"))  # No Airflow brings that.
    parts = parts or detect_parts(settings, bool(find_spec("airflow")), has_collector)
    if not parts:
        raise PodlightError(
            "neither Airflow nor the settings of an agent or an exporter are here: "
            f"give --config, or name one of {', '.join(PARTS)}"
        )
    for finding in _check_sources(config):
        yield "settings", finding
    for part in dict.fromkeys(parts):
        for finding in _check_part(part, settings, host, write):
            yield part, finding


def detect_parts(settings: Settings, has_airflow: bool, has_collector: bool) -> list[str]:
    """The chart gives the exporter the agent's settings too, but only an agent its node's name."""
    agent, exporter = settings.agent, settings.exporter
    here = {
        "airflow": has_airflow,
        "agent": has_collector and bool(agent.node or agent.logs_dir != Agent().logs_dir),
        "exporter": has_collector and exporter.listen != Exporter().listen,
    }
    return [part for part in PARTS if here[part]]


def _check_sources(config: Path | None) -> Iterator[Finding]:
    file = config or os.environ.get(f"{PREFIX}CONFIG")
    yield passed("settings", f"read from {f'{file} and ' if file else ''}the environment")
    for name in list_ignored(os.environ):
        remedy = f"Join keys with two underscores, as in {PREFIX}LOKI__URL."
        yield warned("settings", f"{name} names no setting, and is ignored", remedy)


def _check_part(part: str, settings: Settings, host: str, write: bool) -> Iterator[Finding]:
    if part == "airflow":
        from podlight.doctor.airflow import check_airflow

        return check_airflow(settings)
    if part == "agent":
        from podlight.doctor.agent import check_agent

        return check_agent(settings, host, write)
    from podlight.doctor.exporter import check_exporter

    return check_exporter(settings, host, write)
