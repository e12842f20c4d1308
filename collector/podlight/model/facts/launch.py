"""What a launcher says of the pods that it starts.

A pod joins an attempt in another namespace only if both sides agree: the launcher prints a random
launch id in its own console, and the pod carries the same id in an annotation.
"""

import msgspec


class Launched(msgspec.Struct, frozen=True, kw_only=True, tag="launched", gc=False):
    """A task, or the scheduler for it, is about to create pods that carry `launch_id`."""

    launch_id: str
    namespace: str
    launched_at: float


class Attached(msgspec.Struct, frozen=True, kw_only=True, tag="attached", gc=False):
    """The attempt's operator follows this pod from now on. An earlier try may have created it."""

    namespace: str
    pod_uid: str
    attached_at: float


class Relayed(msgspec.Struct, frozen=True, kw_only=True, tag="relayed", gc=False):
    """The operator has copied a container's lines to the task's log, up to the container's end."""

    pod_uid: str
    container: str
    last_lines: tuple[str, ...] = ()
    """The last few of them, masked and cut short, if the container failed."""
