"""Starts the agent without click, which would take memory on every node."""

import gc
import logging
import os
from pathlib import Path


def run_agent(config: Path | None) -> None:
    gc.disable()  # Modules live for good, so no collection needs to look at them.
    from podlight.agent.process import AgentProcess
    from podlight.config.load import load_settings

    gc.freeze()
    gc.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if not AgentProcess(load_settings(config)).run():
        os._exit(0)  # A normal exit would wait for the request that hangs.
