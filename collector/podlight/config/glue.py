"""Defines the settings of one AWS account and region whose Glue jobs are tracked."""

from typing import Annotated

import msgspec

from podlight.config.base import Seconds, Section

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class GluePrices(Section, frozen=True, kw_only=True):
    """What a DPU costs for an hour, in `tracker.prices.currency`. The defaults are US dollars."""

    standard: _Amount = 0.44
    """Spark and streaming jobs."""
    flex: _Amount = 0.29
    """The Flex execution class."""
    memory_optimized: _Amount = 0.52
    """R workers."""
    python_shell: _Amount = 0.44
    """Python shell jobs."""
    ray: _Amount = 0.44
    """Ray jobs."""
    version_6_factor: _Amount = 0.7
    """Multiplies the first three prices from Glue 6.0 on."""
    minimum_seconds: _Amount = 60
    """The least time that a run is billed for."""
    legacy_minimum_seconds: _Amount = 600
    """The same for Spark on Glue 0.9 and 1.0."""


class GlueAccount(Section, frozen=True, kw_only=True):
    """One AWS account and region. Credentials and the endpoint come from boto3's standard chain."""

    region: Annotated[str, msgspec.Meta(pattern=r"^[a-z]+(-[a-z]+)+-[0-9]+$")]
    """Such as `eu-west-1`."""
    role_arn: str = ""
    """A role to assume first."""
    external_id: str = ""
    """The external id, if that role asks for one."""
    install: str = ""
    """The install that owns its runs. Without it, a run belongs to the install whose task started
    it, or else to `glue.<name>`."""
    poll_seconds: Seconds = 60
    """How often each job is read, as far as `requests_per_second` allows."""
    requests_per_second: Annotated[float, msgspec.Meta(ge=0.01, le=10_000)] = 5
    """The most requests that the exporter makes, retries included."""
    max_workers: _Amount = 10
    """A run with more workers gets a notice. 0 means no limit."""
    max_minutes: _Amount = 480
    """So does one that lasts longer, unless its job is a streaming job."""
    prices: GluePrices = GluePrices()

    def __post_init__(self) -> None:
        if self.role_arn and not (self.role_arn.startswith("arn:") and ":role/" in self.role_arn):
            raise ValueError("role_arn must look like arn:aws:iam::123456789012:role/NAME")
