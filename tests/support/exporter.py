"""Exporters for tests: a real process, and its parts in this process under a clock set by hand."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import msgspec
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from podlight.config.settings import Settings
from podlight.explain.fields import decode_attempts
from podlight.exporter.api.access import Access
from podlight.exporter.app import ExporterProcess
from podlight.exporter.consumers.closing import CHANNEL
from podlight.ledger import outbox
from podlight.ledger.queries import find_attempts
from podlight.ledger.writer import open_ledger
from podlight.model.errors import PodlightError
from podlight.model.query import Query
from podlight.net.exposition import render
from tests.support.facts import NOON, encode_facts
from tests.support.waiting import free_port, wait_for


def pick_series(text, name, **labels):
    """The values of the series of `podlight_<name>` that have these labels."""
    wanted = "\n".join(line for line in text.split("\n") if line.startswith(f"podlight_{name}"))
    return [
        sample.value
        for family in text_string_to_metric_families(wanted)
        for sample in family.samples
        if sample.name == f"podlight_{name}" and labels.items() <= sample.labels.items()
    ]


class _Measured:
    def metric(self, name, **labels):
        """The sum of those series, or None if there is none."""
        values = pick_series(self.metrics(), name, **labels)
        return sum(values) if values else None


class InProcessExporter(_Measured):
    """Within a `with` block: a ledger and every stage but the outbox's delivery, with no thread.

    An unexpected error fails the test, unless `tolerant` is set: then it is counted, as in use.
    """

    tolerant = False

    def __init__(self, folder, ledger_url="", exporter=None, **settings):
        self.now = NOON + 30
        self.config = {
            "state_dir": str(folder),
            "kubernetes": False,
            "local": {"path": str(folder / "logs")},
            "exporter": {"ledger_url": ledger_url, **(exporter or {})},
            **settings,
        }
        self._stack = ExitStack()

    def __enter__(self):
        self.settings = msgspec.convert(self.config, Settings)
        self.ledger = self._stack.enter_context(open_ledger(self.settings, lambda: self.now))
        self.process = ExporterProcess(self.settings, self.ledger, Access(self.settings))
        self.ingest, self.stats = self.process.ingest, self.process.stats
        self.stats.report = partial(self._report, self.stats.report)
        return self

    def _report(self, report, job, error, subject=""):
        if not (self.tolerant or isinstance(error, PodlightError)):
            raise error
        report(job, error, subject)

    def __exit__(self, *error):
        self._stack.close()

    def restart(self, **exporter):
        self._stack.close()
        self.config["exporter"].update(exporter)
        self.__enter__()

    def merge(self, *pods):
        """Merge the facts that each pod has gathered since it was last merged."""
        facts = [fact for pod in pods for fact in pod.facts]
        self.ingest.commit(facts)
        self.consume()
        for pod in pods:
            pod.facts = []
        return facts

    def wait(self, seconds):
        self.now += seconds
        self.ingest.settle_due()
        self.consume()

    def consume(self):
        self.run_jobs(*(consumer.name for consumer in self.process.consumers), "events")

    def run_jobs(self, *names):
        jobs = {job.name: job.run for job in self.process.jobs}
        for name in names:
            jobs[name]()

    def attempts(self, **query):
        with self.ledger.read() as connection:
            return find_attempts(connection, Query(**query))

    def closing_lines(self, destination="airflow/local", costs=False, errors=False):
        """The texts of the closing lines in the outbox. With *costs*, every one of them."""
        with self.ledger.read() as connection:
            payloads = [one.payload for one in outbox.peek(connection, CHANNEL, destination, 1000)]
        lines = (text for one in payloads for _, text in msgspec.msgpack.decode(one)[1])
        texts = [json.loads(line)["event"] for line in lines]
        of_errors = () if errors else ("New error.", "Also hit ", "This error has returned")
        return [
            text
            for text in texts
            if costs or not ("Estimated cost" in text or text.startswith(of_errors))
        ]

    def metrics(self):
        return render(self.process.samples(), {}).decode()


class Exporter(_Measured):
    """A real `podlight exporter`. It can be stopped and started again at the same address."""

    def __init__(self, folder, exporter=None, prefix=(), python=sys.executable, **settings):
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.config_file = folder / "exporter.yaml"
        self._program = [*prefix, python, "-m", "podlight"]
        self._output = folder / "exporter.log"
        exporter = {"listen": self.address, "scrape_seconds": 0.1, **(exporter or {})}
        config = {"state_dir": str(folder / "state"), "kubernetes": False, **settings}
        folder.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text(json.dumps({**config, "exporter": exporter}))

    def launch(self):
        command = [*self._program, "exporter", "--config", self.config_file]
        with self._output.open("a") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def start(self):
        self.launch()
        wait_for(self._is_ready, "the exporter")

    def _is_ready(self):
        assert self.process.poll() is None, self.output()
        try:
            return self.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.output()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def output(self):
        return self._output.read_text()

    def request(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"headers": headers, "retries": False, "timeout": 60, **options}
        return urllib3.request(method, self.url + path, **options)

    def send(self, facts, token=None):
        return self.request("POST", "/v1/facts", token, body=encode_facts(facts)).status

    def attempts(self, token=None, **query):
        reply = self.request("GET", "/v1/attempts", token, fields=query)
        assert reply.status == 200, reply.data
        return decode_attempts(reply.data).attempts

    def metrics(self):
        return self.request("GET", "/metrics").data.decode()


@contextmanager
def run_exporter(folder, **settings):
    exporter = Exporter(folder, **settings)
    try:
        exporter.start()
        yield exporter
    finally:
        exporter.kill()
    assert "Traceback" not in exporter.output(), exporter.output()


def run_command(*arguments, env=None, **options):
    """`podlight` with these arguments, and with none of this environment's settings."""
    clean = {name: value for name, value in os.environ.items() if "PODLIGHT_" not in name}
    command = [sys.executable, "-m", "podlight", *map(str, arguments)]
    options = {"text": True, "capture_output": True, **options}
    return subprocess.run(command, env=clean | (env or {}), **options)
