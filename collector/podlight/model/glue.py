"""A run of an AWS Glue job, as AWS reports it and as the ledger keeps it."""

import re

import msgspec

from podlight.model.attempt import AttemptId

COST_KIND = "glue"
"""The kind under which its cost is stored and counted."""
COST_COMPONENT = "AWS Glue"
"""It bears the runs that no task started. No pod's label can have this value."""
LOST = "UNKNOWN"
"""The state of a run that AWS no longer knows, and whose end was never seen."""
OPEN_STATES = ("STARTING", "RUNNING", "STOPPING", "WAITING")
FINAL_STATES = ("SUCCEEDED", "FAILED", "STOPPED", "TIMEOUT", "ERROR", "EXPIRED", LOST)
FAILED_STATES = ("FAILED", "ERROR", "TIMEOUT")

_NAMED_DPUS = {"Standard": 1.0, "G.025X": 0.25, "Z.2X": 2.0}
_NUMBERED_WORKER = re.compile(r"[GR]\.([1-9][0-9]?)X")


class ReportedGlueRun(msgspec.Struct, frozen=True, kw_only=True):
    """What AWS says of a run, without its arguments. Times are Unix seconds."""

    job: str
    run_id: str
    state: str
    started_at: float
    ended_at: float | None = None
    execution_seconds: float = 0
    """For which it held its workers."""
    job_type: str = "glueetl"
    """`glueetl`, `gluestreaming`, `pythonshell` or `glueray`."""
    glue_version: str = ""
    execution_class: str = "STANDARD"
    worker_type: str = ""
    workers: int = 0
    """With auto scaling or Flex, the most that it may have."""
    max_capacity: float = 0
    """In DPUs, for a run with no worker type."""
    auto_scaling: bool = False
    metered_dpu_seconds: float = 0
    """AWS gives this only for Flex and auto scaling."""
    retry: int = 0
    """Above 0 for a retry of Glue's own."""
    previous_run_id: str = ""
    error: str = ""
    state_detail: str = ""

    @property
    def is_spark(self) -> bool:
        return self.job_type not in ("pythonshell", "glueray")

    @property
    def major_version(self) -> int | None:
        """None for a version such as `auto`."""
        found = re.match(r"[0-9]{1,3}(?=\.|$)", self.glue_version)
        return int(found[0]) if found else None

    @property
    def dpus(self) -> float:
        """The DPUs that it was allocated."""
        if self.job_type == "pythonshell":
            return self.max_capacity or 0.0625
        name = self.worker_type.removesuffix(".GRAVITON")
        numbered = _NUMBERED_WORKER.fullmatch(name)
        each = float(numbered[1]) if numbered else _NAMED_DPUS.get(name, 0)
        return each * self.workers or self.max_capacity or self.workers

    @property
    def allocated_workers(self) -> float:
        """A Spark job that is sized in DPUs has a worker for each."""
        return 1 if self.job_type == "pythonshell" else self.workers or self.max_capacity

    @property
    def mean_workers(self) -> float:
        allocated = self.dpus * self.execution_seconds
        share = self.metered_dpu_seconds / allocated if allocated else 0
        return self.allocated_workers * (min(share, 1) or 1)


class GlueRun(ReportedGlueRun, frozen=True, kw_only=True):
    """A run with all that Podlight adds. It is stored by name: a new field needs a default."""

    account: str
    """Its name under `glue` in the settings."""
    region: str
    url: str
    """Its page in the AWS console."""
    install: str
    checked_at: float
    """When AWS was asked for this state."""
    first_run_id: str
    """Its own id or, for a retry, that of the run which it repeats."""
    runtime_seconds: float = 0
    wait_seconds: float = 0
    """The time in which it had no workers."""
    dpu_seconds: float = 0
    """With `cost`, what it is billed for: so far, if it is open."""
    cost: float = 0
    currency: str = ""
    team: str = ""
    """The job's `team` tag."""
    silenced: bool = False
    """The job has the tag `remediate=false`."""
    attempt: AttemptId | None = None
    """The attempt that started it, whose task bears its cost."""
    notices: tuple[str, ...] = ()
    """The notices that it has called for, whether or not they were sent."""

    @property
    def elapsed_seconds(self) -> float:
        return self.runtime_seconds + self.wait_seconds


class GlueRunList(msgspec.Struct, frozen=True):
    """The runs that a request found, the latest start first."""

    runs: list[GlueRun]
