"""Implements `podlight dashboards`, which installs the dashboards and the alert rules."""

import os
from pathlib import Path

import click

from podlight.cli import options
from podlight.model.errors import PodlightError

command = click.Group(help="Install the Grafana dashboards and the alert rules.")

_values = click.option(
    "--values",
    type=options.PATH,
    help="A file of chart values, whose `alerts` set the thresholds and links.",
)


@command.command(cls=options.Command)
@options.argument(
    "folder", type=options.PATH, metavar="DIR", help="Where to write. It is made if new."
)
@_values
def export(folder: Path, values: Path | None) -> None:
    """Write the dashboards, Prometheus' rule file and an Alertmanager example."""
    from podlight_dashboards.export import export_files
    from podlight_dashboards.rules import read_values

    print(*export_files(folder, read_values(values)), sep="\n")


@command.command(cls=options.Command)
@click.option(
    "--url", required=True, show_envvar=True, envvar="GRAFANA_URL", help="Grafana's address."
)
@click.option(
    "--token-file",
    default="",
    help="A file with a service account's token. Default: $GRAFANA_TOKEN.",
)
@click.option("--ca-file", default="", help="A PEM bundle to trust instead of the system's.")
@click.option(
    "--folder", default="", help="A folder's title or uid. Default: where they are, or Podlight."
)
@click.option(
    "--alerts", is_flag=True, help="Also install the rules, as alerts that Grafana manages."
)
@click.option(
    "--datasource",
    default="",
    help="The Prometheus that those query, by name or uid, if there are several.",
)
@_values
def push(
    url: str,
    token_file: str,
    ca_file: str,
    folder: str,
    alerts: bool,
    datasource: str,
    values: Path | None,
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
