"""`podlight exporter`."""

import logging
import os

from podlight.cli.options import Config


def command(config: Config = None) -> None:
    """Keep the ledger of attempts, serve their metrics and write their closing lines."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from podlight.config.load import load_settings
    from podlight.exporter.process import run_exporter

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    run_exporter(load_settings(config))
