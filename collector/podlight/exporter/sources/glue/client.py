"""Asks AWS Glue through boto3, within a request rate, and drops the arguments from its answers."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import unquote

from podlight.config.glue import GlueAccount
from podlight.model.errors import PodlightError
from podlight.model.glue import FINAL_STATES, ReportedGlueRun

_FIRST_PAGE = 10
"""Most polls find nothing new, and boto3 takes long to parse a full page."""
_FULL_PAGE = 200
_JOBS_PAGE = 1000
_THROTTLED_TRIES = 6
_MOST_SLOWDOWN = 64
_RECOVERY = 0.95
_RENEW_SECONDS = 300
_MAX_TEXT = 1000
_THROTTLED = ("ThrottlingException", "Throttling", "TooManyRequestsException")
_REFUSED = ("AccessDeniedException", "AccessDenied", "InvalidInputException")
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|credential|auth", re.I)
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:([^/\s]+)@")
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)(?:=|["']\s*:\s*)(?=("[^"]*"|'[^']*'|[^\s&;,}]+))""")
"""A setting inside an argument: in `--conf`, a connection string, a URL's query or JSON."""
_LEAST_SECRET = 4
_LEAST_VALUE = 8
"""A shorter argument, such as `true` or `prod`, stands in many errors by chance."""


class GlueError(PodlightError):
    """A request to AWS failed. Unless it is of a subclass, other requests would fail too."""


class GlueRefused(GlueError):
    """AWS refused this request, as for a job that the IAM policy leaves out."""


class GlueNotFound(GlueRefused):
    """The job or the run was deleted."""


class GlueJob(NamedTuple):
    """The little that a run needs from its job's definition."""

    name: str
    job_type: str = "glueetl"
    glue_version: str = ""
    auto_scaling: bool = False
    masks: Mapping[str, str] = {}
    """What `_list_masks` gives for the default arguments. It is held only in memory."""


def require_boto3() -> None:
    if not find_spec("boto3"):
        raise PodlightError("`glue` is set, which needs boto3: pip install 'podlight[aws]'")


class GlueClient:
    """One account's client, for one thread. *count* is told the outcome of each request."""

    def __init__(
        self,
        account: GlueAccount,
        count: Callable[[str], object] = lambda _: None,
        sleep: Callable[[float], object] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._account = account
        self._count = count
        self._sleep = sleep
        self._clock = clock
        self._sent_at = float("-inf")
        self._slowdown = 1.0
        self._session: Any = None
        self._glue: Any = None
        self._expires_at = float("inf")
        self._job_arn_prefix = ""

    def list_jobs(self) -> list[GlueJob]:
        pages = self._page("get_jobs", MaxResults=_JOBS_PAGE)
        return [_read_job(job) for page in pages for job in page.get("Jobs", ())]

    def list_runs(self, job: GlueJob, since: float) -> list[ReportedGlueRun]:
        """Return every run that started from *since* on, and those older ones that came along."""
        runs: dict[str, ReportedGlueRun] = {}
        for size in (_FIRST_PAGE, _FULL_PAGE):
            for page in self._page("get_job_runs", JobName=job.name, MaxResults=size):
                found = [_read_run(job, one) for one in page.get("JobRuns", ())]
                runs |= {run.run_id: run for run in found}
                # AWS lists the newest first. A server that does not is read to its end.
                passed = found and found[-1].started_at < min(since, found[0].started_at)
                if passed or not page.get("NextToken"):
                    return list(runs.values())
                if size == _FIRST_PAGE:
                    break
        return list(runs.values())

    def get_run(self, job: GlueJob, run_id: str) -> ReportedGlueRun:
        return _read_run(job, self._ask("get_job_run", JobName=job.name, RunId=run_id)["JobRun"])

    def get_tags(self, job: str) -> dict[str, str]:
        """Return the job's tags, with their names in lower case."""
        if not self._job_arn_prefix:
            arn = self._account.role_arn or self._send("sts", "get_caller_identity")["Arn"]
            _, partition, _, _, number, _ = arn.split(":", 5)
            self._job_arn_prefix = f"arn:{partition}:glue:{self._account.region}:{number}:job/"
        tags = self._ask("get_tags", ResourceArn=self._job_arn_prefix + job).get("Tags", {})
        return {name.strip().lower(): _clean(value) for name, value in tags.items()}

    def _page(self, action: str, **parameters: object) -> Iterator[Any]:
        token: dict[str, str] = {}
        while True:
            yield (page := self._ask(action, **parameters, **token))
            if page.get("NextToken") in (None, "", token.get("NextToken")):
                return
            token = {"NextToken": page["NextToken"]}

    def _ask(self, action: str, **parameters: object) -> Any:
        account = self._account
        if account.role_arn and (not self._glue or time.time() > self._expires_at - _RENEW_SECONDS):
            role = {"RoleArn": account.role_arn, "RoleSessionName": "podlight"}
            role |= {"ExternalId": account.external_id} if account.external_id else {}
            given = self._send("sts", "assume_role", **role)["Credentials"]
            self._expires_at = given["Expiration"].timestamp()
            self._glue = self._connect(
                "glue",
                aws_access_key_id=given["AccessKeyId"],
                aws_secret_access_key=given["SecretAccessKey"],
                aws_session_token=given["SessionToken"],
            )
        return self._send("glue", action, **parameters)

    def _connect(self, service: str, **credentials: str) -> Any:
        import boto3
        from botocore.config import Config

        self._session = self._session or boto3.Session(region_name=self._account.region)
        # Retries are made here, so that they count toward the request rate.
        config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, read_timeout=30)
        return self._session.client(service, config=config, **credentials)

    def _send(self, service: str, action: str, **parameters: object) -> Any:
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        name = f"{service}:{action.title().replace('_', '')}"
        for _ in range(_THROTTLED_TRIES):
            interval = self._slowdown / self._account.requests_per_second
            self._sleep(max(self._sent_at + interval - self._clock(), 0))
            try:
                if service == "glue" and not self._glue:
                    self._glue = self._connect(service)
                client = self._glue if service == "glue" else self._connect(service)
                self._sent_at = self._clock()
                answer = getattr(client, action)(**parameters)
            except ClientError as error:
                code, message = (error.response["Error"].get(k, "") for k in ("Code", "Message"))
                self._count("throttled" if code in _THROTTLED else "failed")
                if code in _THROTTLED:
                    self._slowdown = min(self._slowdown * 2, _MOST_SLOWDOWN)
                    continue
                kind = GlueRefused if code in _REFUSED else GlueError
                kind = GlueNotFound if code == "EntityNotFoundException" else kind
                raise kind(f"{name}: {code}: {_clean(message)}") from None
            except BotoCoreError as error:
                self._count("failed")
                if isinstance(error, NoCredentialsError):
                    self._session = self._glue = None  # A client never looks for them again.
                raise GlueError(f"{name}: {error}") from None
            self._count("ok")
            self._slowdown = max(self._slowdown * _RECOVERY, 1)
            return answer
        raise GlueError(f"{name}: AWS keeps throttling it; lower requests_per_second")


def _clean(text: str) -> str:
    """Return it on one line, short, and with nothing that a database cannot store."""
    return " ".join(text.replace("\0", "").encode(errors="replace").decode().split())[:_MAX_TEXT]


def _list_masks(arguments: Mapping[str, str]) -> dict[str, str]:
    """Return what replaces each argument in an error: its name, or `***` for a likely secret."""
    names = {value: f"<{name}>" for name, value in arguments.items() if len(value) >= _LEAST_VALUE}
    text = "\n".join(arguments.values())
    inner = ((name, value.strip("\"'")) for name, value in _PAIR.findall(text))
    found = [value for name, value in (*arguments.items(), *inner) if _SECRET_NAME.search(name)]
    found += _URL_PASSWORD.findall(text)
    forms = {form for value in found for form in (value, unquote(value))}
    return names | {form: "***" for form in forms if len(form) >= _LEAST_SECRET}


def _scales(arguments: Mapping[str, str], default: bool) -> bool:
    return arguments.get("--enable-auto-scaling", str(default)).lower() == "true"


def _read_job(job: Mapping[str, Any]) -> GlueJob:
    arguments = job.get("DefaultArguments", {}) | job.get("NonOverridableArguments", {})
    job_type = job.get("Command", {}).get("Name", "glueetl")
    scales, masks = _scales(arguments, False), _list_masks(arguments)
    return GlueJob(job["Name"], job_type, job.get("GlueVersion", ""), scales, masks)


def _read_run(job: GlueJob, run: Mapping[str, Any]) -> ReportedGlueRun:
    state, arguments = run["JobRunState"], run.get("Arguments", {})
    started_at = (run.get("StartedOn") or run["LastModifiedOn"]).timestamp()
    ended = run.get("CompletedOn") or run.get("LastModifiedOn") or run["StartedOn"]
    execution_class, metered = run.get("ExecutionClass", "STANDARD"), run.get("DPUSeconds", 0)
    error = run.get("ErrorMessage", "")
    masks = {**job.masks, **_list_masks(arguments)} if error else {}
    for value in sorted(masks, key=len, reverse=True):
        error = error.replace(value, masks[value])
    return ReportedGlueRun(
        job=job.name,
        run_id=run["Id"],
        state=state,
        started_at=started_at,
        ended_at=ended.timestamp() if state in FINAL_STATES else None,
        execution_seconds=run.get("ExecutionTime", 0),
        job_type=job.job_type,
        glue_version=run.get("GlueVersion", job.glue_version),
        execution_class=execution_class,
        worker_type=run.get("WorkerType", ""),
        workers=run.get("NumberOfWorkers", 0),
        max_capacity=run.get("MaxCapacity", run.get("AllocatedCapacity", 0)),
        auto_scaling=_scales(arguments, job.auto_scaling)
        or (metered > 0 and execution_class != "FLEX"),
        metered_dpu_seconds=metered,
        retry=run.get("Attempt", 0),
        previous_run_id=run.get("PreviousRunId", ""),
        error=_clean(error),
        state_detail=_clean(run.get("StateDetail", "")),
    )
