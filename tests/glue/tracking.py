"""An exporter that polls the Glue stand-in through real boto3, under a clock set by hand."""

from podlight.exporter.sources.glue.client import GlueClient
from podlight.exporter.sources.glue.poller import GluePoller
from podlight.model.facts.glue import GlueRunFollowed
from podlight.tracker.glue.requests import JobsRequest
from podlight.tracker.requests import SectionsRequest
from tests.servers.glue import REGION
from tests.support.exporter import InProcessExporter
from tests.support.facts import PodFacts, make_attempt


class GlueExporter(InProcessExporter):
    """It has one account, `main`. Waiting for the request rate moves the clock."""

    def __init__(self, folder, ledger_url="", account=None, **settings):
        glue = {"main": {"region": REGION, **(account or {})}}
        super().__init__(folder, ledger_url, glue=glue, **settings)

    def __enter__(self):
        super().__enter__()
        client = GlueClient(self.settings.glue["main"], sleep=self._sleep, clock=lambda: self.now)
        parts = self.ledger, self.ingest, self.stats
        self.poller = GluePoller(self.settings, "main", client, *parts)
        return self

    def _sleep(self, seconds):
        self.now += seconds

    def poll(self, after=61):
        """Wait, read all that is due, and let the consumers act on it."""
        self.now += after
        while self.poller.step():
            pass
        self.wait(0)
        self.wait(4)

    def ask(self, request):
        with self.ledger.read() as connection:
            return request.answer(connection, self.settings, self.now)

    def runs(self, **filters):
        return self.ask(JobsRequest(**{"limit": 10_000, **filters})).runs

    def section(self, **attempt):
        sections = self.ask(SectionsRequest(**attempt)).sections
        return next(one for one in sections if one.name == "glue_runs")

    def start_task(self, run, install="airflow", **attempt):
        """A task that has just said that it follows *run*."""
        pod = PodFacts(make_attempt(**attempt), install=install, start=self.now - 10)
        pod.up().started(owner="ann")
        self.merge(pod.say(10, GlueRunFollowed(job=run["JobName"], run_id=run["Id"])))
        return pod

    def end_task(self, pod, state="success"):
        at = self.now - pod.start
        self.merge(pod.ended(at, state).exited(at).used(at + 1).shipped(at + 1).deleted(at + 2))

    def glue_lines(self, install="airflow"):
        return [line for line in self.closing_lines(f"{install}/local") if "Glue" in line]
