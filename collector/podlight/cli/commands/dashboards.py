"""Implements `podlight dashboards`, which installs the dashboards and the alert rules."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from podlight.model.errors import PodlightError

command = Typer(no_args_is_help=True, help="Install the Grafana dashboards and the alert rules.")

ValuesOption = Annotated[
    Path | None, Option(help="A file of chart values, whose `alerts` set the thresholds and links.")
]


@command.command()
def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to write. It is made if new.")],
    values: ValuesOption = None,
) -> None:
    """Write the dashboards, Prometheus' rule file and an Alertmanager example."""
    from podlight_dashboards.export import export_files
    from podlight_dashboards.rules import read_values

    print(*export_files(folder, read_values(values)), sep="\n")


@command.command()
def push(
    url: Annotated[str, Option(envvar="GRAFANA_URL", help="Grafana's address.")],
    token_file: Annotated[
        str, Option(help="A file with a service account's token. Default: $GRAFANA_TOKEN.")
    ] = "",
    ca_file: Annotated[str, Option(help="A PEM bundle to trust instead of the system's.")] = "",
    folder: Annotated[
        str, Option(help="A folder's title or uid. Default: where they are, or Podlight.")
    ] = "",
    alerts: Annotated[
        bool, Option("--alerts", help="Also install the rules, as alerts that Grafana manages.")
    ] = False,
    datasource: Annotated[
        str, Option(help="The Prometheus that those query, by name or uid, if there are several.")
    ] = "",
    values: ValuesOption = None,
) -> None:
    """Put the dashboards into Grafana, or bring them up to date."""
    from podlight.config.base import read_secret
    from podlight_dashboards.grafana import GrafanaClient
    from podlight_dashboards.push import find_prometheus, push_dashboards, push_rules
    from podlight_dashboards.rules import read_values

    if (values or datasource) and not alerts:
        raise PodlightError("--values and --datasource are for the alerts: add --alerts")
    alert_values = read_values(values)
    token = read_secret("" if token_file else os.environ.get("GRAFANA_TOKEN", ""), token_file)
    grafana = GrafanaClient(url, token, ca_file)
    source = find_prometheus(grafana, datasource) if alerts else ""
    for line in push_dashboards(grafana, folder):
        print(line)
    if alerts:
        print(push_rules(grafana, folder, source, alert_values))
