"""`podlight agent`."""

import gc
import logging
import os

from podlight.cli.options import Config


def command(config: Config = None) -> None:
    """Ship this node's pod logs to the stores, and their facts to the exporter."""
    # NumPy would otherwise start a thread for every core, for algebra that the agent never does.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()  # Modules live for good, so no collection needs to look at them.
    from podlight.agent.process import AgentProcess
    from podlight.config.load import load_settings

    gc.freeze()
    gc.enable()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if not AgentProcess(load_settings(config)).run():
        os._exit(0)  # A normal exit would wait for the request that hangs.
