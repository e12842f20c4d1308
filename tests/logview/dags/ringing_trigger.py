"""The triggerer imports this by the module's name."""

from airflow.triggers.base import BaseTrigger, TriggerEvent


class RingingTrigger(BaseTrigger):
    def serialize(self):
        return "ringing_trigger.RingingTrigger", {}

    async def run(self):
        self.log.info("in the trigger")
        yield TriggerEvent("done")
