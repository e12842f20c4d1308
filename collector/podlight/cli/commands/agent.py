"""`podlight agent`."""

from podlight.cli.agent_start import run_agent
from podlight.cli.options import Config


def command(config: Config = None) -> None:
    """Ship this node's pod logs to the stores, and their facts to the exporter."""
    run_agent(config)
