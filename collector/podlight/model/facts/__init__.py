"""Small, immutable observations about an attempt or a pod.

Facts hold totals, never deltas, so they may arrive late, twice and in any order. Times are Unix
seconds. A reader ignores fields that it does not know, so a field with a default may be added
without a new `VERSION`.
"""

import msgspec

from podlight.model.attempt import AttemptId
from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.glue import GlueRunFollowed
from podlight.model.facts.launch import Attached, Launched, Relayed
from podlight.model.facts.pod import NodeLabels, NodeState, PodMissing, PodRef, PodState, PodWarning
from podlight.model.facts.run import Branched, DagLink, GraphPart, RunRow
from podlight.model.facts.scheduler import Scheduled
from podlight.model.facts.shipping import Shipped
from podlight.model.facts.stacks import Profiled, StackSampled
from podlight.model.facts.task import Ended, MemoryGrew, Started
from podlight.model.facts.usage import Usage

VERSION = 1

ConsoleBody = (
    Started
    | Ended
    | MemoryGrew
    | StackSampled
    | Profiled
    | UsageCurves
    | Launched
    | Attached
    | Relayed
    | GraphPart
    | Branched
    | DagLink
    | GlueRunFollowed
)
"""What the agent accepts from a console."""


class Abandoned(msgspec.Struct, frozen=True, tag="abandoned"):
    """No source has reported an open attempt for days. Any later fact overrides this."""


PodBody = PodState | Usage | PodWarning | PodMissing | NodeState | NodeLabels
"""What describes a pod, whichever attempts it serves."""

Body = ConsoleBody | Shipped | Scheduled | RunRow | Abandoned | PodBody


class Fact(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One observation, with what its observer knows of the subject."""

    version: int = VERSION
    install: str
    at: float
    """When it was observed. Of two totals from one source, the later is the fuller."""
    pod: PodRef | None = None
    attempt: AttemptId | None = None
    body: Body
