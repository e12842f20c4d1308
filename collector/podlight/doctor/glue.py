"""Checks that the exporter's AWS credentials allow each request that it makes to Glue."""

import time
from collections.abc import Iterator
from contextlib import suppress

from podlight.config.glue import GlueAccount
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, map_concurrently, passed, warned
from podlight.exporter.sources.glue.client import (
    GlueClient,
    GlueError,
    GlueNotFound,
    GlueRefused,
    require_boto3,
)
from podlight.model.errors import PodlightError
from podlight.model.units import format_count, format_seconds

_POLICY = "Give the exporter's role the IAM policy in docs/glue.md."
_ACCESS = (
    "Check the region, and the exporter's AWS credentials: on EKS, the annotation "
    "eks.amazonaws.com/role-arn in exporter.serviceAccountAnnotations."
)
_ABSENT_RUN = "jr_" + "0" * 64


def check_glue(settings: Settings) -> Iterator[Finding]:
    for findings in map_concurrently(lambda one: list(_check(*one)), settings.glue.items()):
        yield from findings


def _check(name: str, account: GlueAccount) -> Iterator[Finding]:
    check, client = f"glue.{name}", GlueClient(account)
    try:
        require_boto3()
        jobs = client.list_jobs()
    except GlueError as error:
        yield failed(check, str(error), _POLICY if isinstance(error, GlueRefused) else _ACCESS)
        return
    except PodlightError as error:
        yield failed(check, str(error), "Install it, or use the chart's image.")
        return
    if not jobs:
        detail = f"{account.region} has no job, so only glue:GetJobs was checked"
        yield warned(check, detail, "Check the region and the role.")
        return
    problems = []
    for ask in (
        lambda: client.list_runs(jobs[0], time.time()),
        lambda: client.get_run(jobs[0], _ABSENT_RUN),
        lambda: client.get_tags(jobs[0].name),
    ):
        try:
            with suppress(GlueNotFound):  # AWS checks the permission first.
                ask()
        except GlueError as error:
            problems.append(failed(check, str(error), _POLICY))
    every = format_seconds(max(account.poll_seconds, len(jobs) / account.requests_per_second))
    detail = f"{format_count(len(jobs), 'job')} in {account.region}, each read about every {every}"
    yield from problems or [passed(check, f"{detail}; permissions tried on {jobs[0].name}")]
