"""A site's logging configuration that prints each task's records to stdout, in its own format."""

import json
from copy import deepcopy

import airflow
from airflow.config_templates.airflow_local_settings import DEFAULT_LOGGING_CONFIG

CONFIG = deepcopy(DEFAULT_LOGGING_CONFIG)


class PrintingUpload:
    """Prints the finished log, as Airflow 3's Elasticsearch and OpenSearch providers do."""

    processors = ()

    def upload(self, path, ti):
        with open(f"{airflow.settings.AIRFLOW_HOME}/logs/{path}") as log:
            for line in log:
                print(f"site says {json.loads(line)['event']}", flush=True)


if airflow.__version__.startswith("2."):
    CONFIG["formatters"]["site"] = {"format": "site says %(message)s"}
    CONFIG["handlers"]["site"] = {
        "class": "logging.StreamHandler",
        "stream": "ext://sys.stdout",
        "formatter": "site",
        "filters": ["mask_secrets"],
    }
    CONFIG["loggers"]["airflow.task"]["handlers"].append("site")
else:
    REMOTE_TASK_LOG = PrintingUpload()
