"""A strict stand-in for AWS Glue and STS, with the order, states and fields that moto lacks."""

import json
import re
import time
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count
from urllib.parse import parse_qsl

from tests.support.loopback import LoopbackServer

ACCOUNT = "123456789012"
REGION = "eu-west-1"
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/([\w-]+)/(\w+)/aws4_request, ")
_OPEN = ("STARTING", "RUNNING", "STOPPING", "WAITING")


class _Refusal(Exception):
    pass


class Glue(LoopbackServer):
    """`requests` has each request's action, parameters, time and access key.

    `refuse(action, parameters)` may return the code of an error to answer with.
    """

    def __init__(self, clock=time.time):
        super().__init__()
        self.clock = clock
        self.jobs, self.runs, self.tags, self.requests = {}, {}, {}, []
        self.refuse = lambda action, parameters: None
        self._ids = count()

    def add_job(self, name, kind="glueetl", tags=None, **fields):
        command = {"Name": kind, "ScriptLocation": "s3://scripts/job.py"}
        self.jobs[name] = {"Name": name, "Command": command, "GlueVersion": "4.0", **fields}
        self.runs[name], self.tags[name] = [], tags or {}

    def add_run(self, job, state="SUCCEEDED", seconds=600, wait=0, ago=0, **fields):
        """A run that ended *ago* seconds ago or, if it is open, has run for *seconds* by then."""
        if job not in self.jobs:
            self.add_job(job)
        size = {"WorkerType": "G.1X", "NumberOfWorkers": 10, "MaxCapacity": 10.0}
        run = {
            "Id": "jr_" + sha256(str(next(self._ids)).encode()).hexdigest(),
            "JobName": job,
            "Attempt": 0,
            "JobRunState": state,
            "StartedOn": self.clock() - ago - seconds - wait,
            "ExecutionTime": 0,
            "GlueVersion": self.jobs[job]["GlueVersion"],
            **({} if "MaxCapacity" in fields else size),
            **fields,
        }
        if state not in _OPEN:
            run.update(CompletedOn=self.clock() - ago, ExecutionTime=seconds)
        self.runs[job].append(run)
        return run

    def end_run(self, run, state="SUCCEEDED", **fields):
        seconds = round(self.clock() - run["StartedOn"])
        run.update({"CompletedOn": self.clock(), "ExecutionTime": seconds, **fields})
        run["JobRunState"] = state

    def count(self, action):
        return sum(one[0] == action for one in self.requests)

    def handle(self, request):
        signed = _SIGNATURE.match(request.headers.get("Authorization", ""))
        if not signed or signed[2] != REGION:
            return self._reply(request, 400, {"__type": "InvalidSignatureException"})
        if signed[3] == "sts":
            return self._answer_sts(request, signed[1])
        action = request.headers["X-Amz-Target"].removeprefix("AWSGlue.")
        parameters = json.loads(request.body)
        self.requests.append((action, parameters, self.clock(), signed[1]))
        try:
            if code := self.refuse(action, parameters):
                raise _Refusal(code)
            return self._reply(request, 200, getattr(self, f"_{action}")(**parameters))
        except _Refusal as refusal:
            status = 500 if "Internal" in str(refusal) else 400
            return self._reply(request, status, {"__type": str(refusal), "Message": "refused"})

    def _reply(self, request, status, body):
        headers = {"Content-Type": "application/x-amz-json-1.1"}
        request.reply(status, json.dumps(body).encode(), headers)

    def _answer_sts(self, request, key):
        parameters = dict(parse_qsl(request.body.decode()))
        self.requests.append((action := parameters["Action"], parameters, self.clock(), key))
        expires = datetime.fromtimestamp(time.time() + self.session_seconds, UTC).isoformat()
        result = {
            "GetCallerIdentity": f"<Arn>arn:aws:sts::{ACCOUNT}:assumed-role/podlight/1</Arn>",
            "AssumeRole": "<Credentials><AccessKeyId>ASSUMED</AccessKeyId>"
            "<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
            f"<Expiration>{expires}</Expiration></Credentials>",
        }[action]
        body = f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
        request.reply(200, body.encode())

    session_seconds = 3600

    def _page(self, name, items, most, MaxResults=None, NextToken=None):
        size = MaxResults or 20
        start, _, first_size = (NextToken or f"0/{size}").partition("/")
        if size > most or int(first_size) != size:
            raise _Refusal("InvalidInputException")
        end = int(start) + size
        more = {"NextToken": f"{end}/{size}"} if end < len(items) else {}
        return {name: items[int(start) : end], **more}

    def _find(self, job):
        if job not in self.jobs:
            raise _Refusal("EntityNotFoundException")
        return job

    def _GetJobs(self, **paging):
        return self._page("Jobs", list(self.jobs.values()), 1000, **paging)

    def _GetJob(self, JobName):
        return {"Job": self.jobs[self._find(JobName)]}

    def _GetJobRuns(self, JobName, **paging):
        runs = sorted(self.runs[self._find(JobName)], key=lambda run: -run["StartedOn"])
        return self._page("JobRuns", runs, 200, **paging)

    def _GetJobRun(self, JobName, RunId, PredecessorsIncluded=False):
        for run in self.runs[self._find(JobName)]:
            if run["Id"] == RunId:
                return {"JobRun": run}
        raise _Refusal("EntityNotFoundException")

    def _GetTags(self, ResourceArn):
        prefix = f"arn:aws:glue:{REGION}:{ACCOUNT}:job/"
        if not ResourceArn.startswith(prefix):
            raise _Refusal("InvalidInputException")
        return {"Tags": self.tags[self._find(ResourceArn.removeprefix(prefix))]}

    def _StartJobRun(self, JobName, Arguments):
        run = self.add_run(self._find(JobName), "RUNNING", seconds=0, Arguments=Arguments)
        return {"JobRunId": run["Id"]}
