"""The pages with no Airflow: a viewer whose rights are given, and an exporter in this process."""

import re
from html import unescape
from urllib.parse import urlencode

import msgspec

from podlight.config.settings import Settings
from podlight.explain.links import AirflowLinks
from podlight.exporter.sources.glue.recorder import GlueRecorder
from podlight.model.glue import ReportedGlueRun
from podlight.model.query import InvalidRequest
from podlight.pages.site import Site
from podlight.pages.visit import DagEntry
from podlight.tracker.client import RequestRefused
from tests.support.runs import merge_runs
from tests.support.waiting import wait_for


class FixedViewer:
    def __init__(self, *dag_ids, reads_logs=True):
        self._dag_ids, self._reads_logs = dag_ids, reads_logs

    def list_dag_ids(self):
        return self._dag_ids

    def list_dags(self, dag_ids):
        return [DagEntry(one, ["ann" if one == "orders" else "bob"], [one[:3]]) for one in dag_ids]

    def may_read(self, dag_id):
        return dag_id in self._dag_ids

    def may_read_logs(self, dag_id):
        return self._reads_logs and self.may_read(dag_id)


def seed(exporter, sources):
    """Merge each source at the time of its last fact, as history would have."""
    now = exporter.now
    for source in sources:
        exporter.now = min(max(fact.at for fact in source.facts), now)
        merge_runs(exporter, source)
    exporter.now = now
    merge_runs(exporter)


def record_glue_run(exporter, started_at):
    """The run that `launch_jobs` follows, as if it had been read from AWS."""
    glue = {"glue": {"main": {"region": "eu-west-1"}}}
    exporter.settings = msgspec.convert(exporter.config | glue, Settings)
    times = {"started_at": started_at, "ended_at": started_at + 890, "execution_seconds": 864}
    size = {"worker_type": "G.1X", "workers": 10, "glue_version": "5.0"}
    run = ReportedGlueRun(job="to_parquet", run_id="jr_1", state="SUCCEEDED", **times, **size)
    recorder = GlueRecorder(exporter.settings, "main", exporter.ledger, exporter.ingest)
    recorder.record([run], {}, exporter.now)


def open_site(exporter, root="", version="3.4.1"):
    def fetch(request, kind):
        with exporter.ledger.read() as connection:
            try:
                answer = request.answer(connection, exporter.settings, exporter.now)
            except InvalidRequest as error:
                raise RequestRefused("the exporter", 400, str(error)) from None
        return msgspec.json.decode(msgspec.json.encode(answer), type=kind)

    links = AirflowLinks(root, version)
    return Site(Settings(install="airflow"), links, fetch=fetch, clock=lambda: exporter.now)


class ServedPage:
    """A page once all its parts have come."""

    def __init__(self, site, viewer, page, query="", **parameters):
        def ask():
            reply = site.serve_page(page, query or urlencode(parameters, safe="+"), viewer)
            return b'data-refresh="1"' not in reply.body and reply

        self.status, body, self.headers = wait_for(ask, "the whole page", 300)
        self.html = body.decode()
        self.text = read_text(self.html)
        figures = re.findall(r'data-figure="([^"]+)">(.*?)</(?:dd|span)>', self.html, re.S)
        self.figures = {unescape(name): read_text(value) for name, value in figures}
        self.links = [unescape(one) for one in re.findall(r'(?:href|src)="([^"]+)"', self.html)]


def read_text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", re.sub("</?code>", "", html))).split())
