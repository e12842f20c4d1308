"""What names an attempt."""

import msgspec

_ID_LENGTH = 250
"""Airflow's own limit."""


class AttemptId(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """One try of one task instance. With an install's name, it is the attempt's key."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    loop: str = ""
    """The pass of a looping task group; empty outside one."""

    def fields(self) -> dict[str, str]:
        """The indexed values that every line of this attempt carries in a store."""
        fields = {
            "dag_id": self.dag_id,
            "task_id": self.task_id,
            "run_id": self.run_id,
            "map_index": str(self.map_index),
            "try_number": str(self.try_number),
        }
        if self.loop:
            fields["loop"] = self.loop
        return fields


def is_valid_attempt(attempt: AttemptId) -> bool:
    """Return whether Airflow could have made this id. Ask before using one that a pod gave."""
    dag_id, task_id, run_id, loop = attempt.dag_id, attempt.task_id, attempt.run_id, attempt.loop
    return (
        0 < len(dag_id) <= _ID_LENGTH
        and 0 < len(task_id) <= _ID_LENGTH
        and 0 < len(run_id) <= _ID_LENGTH
        and len(loop) <= _ID_LENGTH
        and "\0" not in f"{dag_id}{task_id}{run_id}{loop}"
        and -1 <= attempt.map_index < 2**31
        and 0 <= attempt.try_number < 2**31
    )


ATTEMPT_ANNOTATION = "podlight/attempt"
"""The pod annotation in which the plugin writes an `AttemptId` as JSON."""

LAUNCH_ANNOTATION = "podlight/launch"
"""The pod annotation in which the plugin writes the id that its `Launched` fact repeats."""

OBJECT_ANNOTATION = "podlight/object"
"""On the pods of a custom object that a task created, such as a RayJob: that object's name."""

TI_ID_ANNOTATION = "task_instance_id"
"""Airflow 3.4's executor writes the task instance's UUID here, and the plugin does on older 3.x."""

RELAYED_ANNOTATION = "podlight/relayed"
"""On an operator's pod: the containers, with commas, whose lines it copies to its own log."""
