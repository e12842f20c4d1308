"""The triggerer imports this by the module's name."""

import asyncio
import os
from pathlib import Path

from airflow.triggers.base import BaseTrigger, TriggerEvent


class RingingTrigger(BaseTrigger):
    def serialize(self):
        return "ringing_trigger.RingingTrigger", {}

    async def run(self):
        self.log.info("in the trigger")
        while not (Path(os.environ["AIRFLOW_HOME"]) / "bell").exists():
            await asyncio.sleep(0.2)
        yield TriggerEvent("done")
