"""A trigger that logs a secret. The triggerer imports it by this module's name."""

import asyncio
import os
from pathlib import Path

from airflow.triggers.base import BaseTrigger, TriggerEvent


class TalkingTrigger(BaseTrigger):
    def serialize(self):
        return "talking_trigger.TalkingTrigger", {}

    async def run(self):
        import airflow
        from asgiref.sync import sync_to_async

        if airflow.__version__.startswith("2."):
            from airflow.models import Variable
        else:
            from airflow.sdk import Variable
        self.log.info("the trigger logged %s", await sync_to_async(Variable.get)("canary_password"))
        while not Path(os.environ["CASES_FOLDER"], "resume").exists():
            await asyncio.sleep(0.1)
        yield TriggerEvent("done")
