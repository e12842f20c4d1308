"""Polling through real boto3: paging, the request rate, throttling, outages and notices."""

from itertools import pairwise

import pytest

from podlight.exporter.sources.glue.client import GlueError
from podlight.exporter.sources.glue.recorder import trim_glue
from podlight.tracker.message import format_plain
from tests.servers.glue import ACCOUNT
from tests.tracker.helpers import UNUSED_URL, list_posted, run_jobs

DAY = 86400
ROUTES = {"routes": {"all": {"url": UNUSED_URL}}}


def post(exporter, route="all"):
    exporter.run_jobs("digests")
    exporter.now += 31
    exporter.run_jobs("digests")
    return list_posted(exporter, route)


def test_the_first_start_reads_seven_days_and_sends_no_notice(glue, track):
    exporter = track(tracker=ROUTES)
    for hour in range(2 * 24 * 12):
        glue.add_run("etl", "FAILED", ago=900 + hour * 1800, NumberOfWorkers=50)
    exporter.poll()
    assert len(exporter.runs()) == 7 * 48
    assert glue.count("GetJobRuns") == 3, "a short page, then two of the three full ones"
    assert not post(exporter)

    exporter.restart()
    glue.requests.clear()
    exporter.poll()
    assert [one[0] for one in glue.requests] == ["GetJobs", "GetJobRuns"]
    exporter.wait(600)
    assert exporter.metric("glue_runs_total", state="FAILED") == 7 * 48


def test_a_run_that_ends_behind_many_newer_ones_is_seen(glue, track, ledger_url):
    exporter = track(ledger_url)
    slow = glue.add_run("etl", "RUNNING", seconds=9 * DAY)
    exporter.poll()
    for number in range(30):
        glue.add_run("etl", seconds=1, ago=number * 600)
    exporter.poll()
    glue.end_run(slow, "TIMEOUT")
    exporter.poll()
    assert [run.run_id for run in exporter.runs(state="timeout")] == [slow["Id"]]
    assert (len(exporter.runs()), glue.count("GetJobRun")) == (31, 1)


def test_the_open_run_of_a_deleted_job_is_closed(glue, track):
    exporter = track()
    glue.add_run("etl", "RUNNING", seconds=3539)
    exporter.poll()
    del glue.jobs["etl"]
    exporter.poll()
    (run,) = exporter.runs()
    assert (run.state, round(run.cost, 2)) == ("UNKNOWN", 4.40)


@pytest.mark.servers
def test_2000_jobs_stay_within_the_rate_and_open_runs_go_first(glue, track):
    exporter = track()
    for number in range(2000):
        glue.add_job(f"job-{number}")
    glue.add_run("job-0", "RUNNING")
    began = exporter.now
    while not any(one[1].get("JobName") == "job-1999" for one in glue.requests[-2:]):
        assert exporter.poller.step()
    times = [one[2] for one in glue.requests]
    assert min(b - a for a, b in pairwise(times)) > 0.1999
    assert exporter.now - began < 410
    assert len({one[1].get("JobName") for one in glue.requests} - {None}) == 2000
    assert sum(one[1].get("JobName") == "job-0" for one in glue.requests) == 7


def test_throttling_slows_it_down_and_an_outage_loses_nothing(glue, track):
    exporter = track(tracker=ROUTES)
    glue.add_job("etl")
    glue.refuse = lambda *_: "ThrottlingException" if len(glue.requests) <= 3 else None
    exporter.poll()
    gaps = [b[2] - a[2] for a, b in pairwise(glue.requests[:4])]
    assert gaps == pytest.approx([0.4, 0.8, 1.6], abs=0.001)

    exporter.now += 2 * DAY
    for number in range(250):
        glue.add_run("etl", "SUCCEEDED" if number else "FAILED", ago=DAY - number)
    for broken in ("GetJobs", "GetJobRuns", "GetTags"):
        glue.refuse = lambda action, _, broken=broken: (
            action == broken and "InternalServiceException"
        )
        with pytest.raises(GlueError, match=f"glue:{broken}: InternalServiceException"):
            exporter.poll()
    assert exporter.poller.measure_age() > 2 * DAY
    glue.refuse = lambda *_: None
    exporter.poll()
    assert len(exporter.runs()) == 250
    assert [one.title for one in post(exporter)] == ["glue.main: Glue job etl failed"]


def test_a_job_that_is_refused_holds_up_no_other(glue, track):
    exporter = track()
    for job in ("secret", "etl"):
        glue.add_run(job)
    glue.refuse = lambda action, given: (
        (action == "GetTags" or given.get("JobName") == "secret") and "AccessDeniedException"
    )
    exporter.poll()
    assert [run.job for run in exporter.runs()] == ["etl"]
    assert exporter.metric("exporter_errors_total", job="glue") == 2


def test_a_role_is_assumed_and_renewed(glue, track):
    role = {"role_arn": f"arn:aws:iam::{ACCOUNT}:role/reader", "external_id": "ours"}
    exporter = track(account=role)
    glue.add_job("etl")
    exporter.poll()
    assert [(one[0], one[3]) for one in glue.requests] == [
        ("AssumeRole", "testing"),
        ("GetJobs", "ASSUMED"),
        ("GetJobRuns", "ASSUMED"),
    ]
    assert glue.requests[0][1]["ExternalId"] == "ours"
    glue.session_seconds = 10
    exporter.restart()
    exporter.poll()
    assert glue.count("AssumeRole") == 3


def test_no_argument_is_kept(glue, track, tmp_path):
    exporter = track(tracker=ROUTES)
    glue.add_job("etl", DefaultArguments={"--api_token": "CANARY-1", "--table": "CANARY-2"})
    arguments = {"--password": "CANARY-3", "--day": "CANARY-4"}
    exporter.now += 700
    error = "no CANARY-3\0, no CANARY-1 for CANARY-2 on CANARY-4"
    glue.add_run("etl", "FAILED", Arguments=arguments, ErrorMessage=error)
    exporter.poll()
    assert "Error: no ***, no *** for <--table> on <--day>." in format_plain(post(exporter)[0])
    assert not any(b"CANARY" in one.read_bytes() for one in tmp_path.rglob("*") if one.is_file())


@pytest.mark.parametrize(
    "value",
    [
        "postgresql://etl:CANARY%21@db/sales",
        "jdbc:mysql://db/sales?user=etl&password=CANARY!&ssl=true",
        "spark.a=1 --conf spark.hadoop.fs.s3a.secret.key=CANARY! --conf spark.b=2",
        "spark.driver.extraJavaOptions=-Dtoken=CANARY!",
        '{"db": {"user": "etl", "password": "CANARY!"}}',
    ],
)
def test_a_secret_inside_an_argument_is_masked_in_the_error(glue, track, value):
    exporter = track()
    error = f"etl may not use CANARY! in {value}"
    glue.add_run("etl", "FAILED", Arguments={"--source": value}, ErrorMessage=error)
    exporter.poll()
    (run,) = exporter.runs()
    assert run.error.startswith("etl may not use *** in ")
    assert "CANARY" not in run.error


def test_each_notice_is_sent_once_with_its_link(glue, track):
    exporter = track(account={"install": "airflow"}, tracker=ROUTES)
    exporter.now += 1000
    for state in ("SUCCEEDED", "FAILED", "ERROR", "TIMEOUT", "STOPPED", "EXPIRED"):
        glue.add_run(state.lower(), state, ErrorMessage="Out of memory")
    glue.add_run("large", NumberOfWorkers=11)
    long = glue.add_run("a long/job", "RUNNING", seconds=479 * 60)
    glue.add_job("stream", "gluestreaming")
    glue.add_run("stream", "RUNNING", seconds=3 * DAY)
    glue.add_job("quiet", tags={"remediate": "False"})
    glue.add_run("quiet", "FAILED", NumberOfWorkers=99)
    exporter.poll(0)
    exporter.poll()
    (message,) = post(exporter)
    heads = [line.text.split(", run ")[0] for line in message.lines if ", run jr_" in line.text]
    assert heads == [
        "Glue job a long/job exceeded its time threshold",
        "Glue job error failed",
        "Glue job failed failed",
        "Glue job large exceeded its size threshold",
        "Glue job stopped was stopped",
        "Glue job timeout timed out",
    ]
    assert (
        "Open in the AWS console: https://console.aws.amazon.com/gluestudio/home?region=eu-west-1"
        f"#/job/a%20long%2Fjob/run/{long['Id']}"
    ) in format_plain(message)
    glue.end_run(long)
    exporter.restart()
    exporter.poll()
    assert len(post(exporter)) == 1


def test_the_team_tag_routes_a_notice(glue, track):
    routes = {team: {"url": UNUSED_URL, "teams": [team]} for team in ("data", "ml")}
    installs = {"airflow": {"team": "data"}}
    exporter = track(account={"install": "airflow"}, installs=installs, tracker={"routes": routes})
    exporter.now += 1000
    glue.add_job("train", tags={"Team": "ml"})
    for job in ("train", "etl"):
        glue.add_run(job, "FAILED")
    exporter.poll()
    assert [one.title for one in post(exporter, "ml")] == ["airflow: Glue job train failed"]
    assert [one.title for one in post(exporter, "data")] == ["airflow: Glue job etl failed"]
    assert [[run.job for run in exporter.runs(team=team)] for team in routes] == [
        ["etl"],
        ["train"],
    ]


def test_a_run_that_retention_deleted_is_not_charged_again(glue, track, ledger_url):
    exporter = track(ledger_url)
    glue.add_run("etl", seconds=900)
    exporter.poll()
    run_jobs(exporter, (exporter.settings.exporter.retention_days + 1) * DAY)
    trim_glue(exporter.ledger)
    exporter.poll()
    assert not exporter.runs()
    assert exporter.metric("glue_cost_total") == pytest.approx(1.10)
