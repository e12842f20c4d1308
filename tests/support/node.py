"""A node for tests: pod logs written as a runtime and a kubelet would, and a real agent on them."""

import gzip
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from podlight.model import console
from podlight.model.attempt import AttemptId
from podlight.model.facts import Fact
from podlight.model.facts.shipping import Shipped
from tests.servers.kube_api import KubeApi, make_pod, make_task_pod
from tests.support.loopback import LoopbackServer
from tests.support.waiting import free_port, wait_for

SCHEDULER = {"tier": "airflow", "component": "scheduler"}
WORKER = {"tier": "airflow", "component": "worker"}


def attempt(task, try_number=1):
    return AttemptId("etl", task, "manual__2027-01-02T12:00:00+00:00", -1, try_number)


def stamp(nanos):
    """As Go writes RFC 3339: with no trailing zeros."""
    seconds, fraction = divmod(nanos, 10**9)
    whole = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    return f"{whole}.{fraction:09}".rstrip("0").rstrip(".").encode() + b"Z"


def records(text, nanos=None, stream=b"stdout"):
    """One line as containerd writes it."""
    text = text.encode() if isinstance(text, str) else text
    *partials, last = [text[at : at + 16384] for at in range(0, len(text), 16384)] or [b""]
    head = stamp(nanos or time.time_ns()) + b" " + stream
    return b"".join(b"%b P %b\n" % (head, part) for part in partials) + b"%b F %b\n" % (head, last)


def framed(kind, owner, payload):
    """A record as the plugin writes it."""
    if not isinstance(payload, str):
        payload = msgspec.json.encode(payload).decode()
    return console.format_head(kind, owner) + payload.encode()


class PodLog:
    """One container's log."""

    def __init__(self, logs_dir, pod, container="base", restart=0):
        self.pod = pod
        metadata = pod["metadata"]
        self.folder = logs_dir / "{namespace}_{name}_{uid}".format(**metadata) / container
        self.path = self.folder / f"{restart}.log"
        self._rotations = itertools.count(100000)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def write(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def print(self, *lines, nanos=None, stream=b"stdout"):
        self.write(b"".join(records(line, nanos, stream) for line in lines))

    def rotate(self, keep=5):
        """Delete the oldest, gzip the earlier rotations, rename the live file, and reopen it."""
        rotated = sorted(self.folder.glob(f"{self.path.name}.*"))
        while len(rotated) > keep - 2:
            rotated.pop(0).unlink()
        for path in rotated:
            if path.suffix != ".gz":
                unfinished = path.with_name(f"{path.name}.tmp")
                unfinished.write_bytes(gzip.compress(path.read_bytes(), 1))
                unfinished.rename(path.with_name(f"{path.name}.gz"))
                path.unlink()
        self.path.rename(self.folder / f"{self.path.name}.20270102-{next(self._rotations)}")
        self.path.touch()

    def delete(self):
        shutil.rmtree(self.folder.parent)


class FactSink(LoopbackServer):
    """Stands in for the exporter."""

    def __init__(self):
        super().__init__()
        self.facts = []
        self.down = False

    def handle(self, request):
        if not self.down:
            self.facts += msgspec.json.Decoder(Fact).decode_lines(request.body)
        request.reply(503 if self.down else 204)

    def of(self, kind, owner=None):
        facts = [fact for fact in self.facts[:] if isinstance(fact.body, kind)]
        return [fact for fact in facts if owner in (None, fact.attempt)]

    def delivered(self, owner):
        """Wait for the agent's last word on an attempt's lines."""
        done = lambda: [fact for fact in self.of(Shipped, owner) if fact.body.delivered]  # noqa: E731
        return wait_for(done, f"the end of {owner.task_id}")[-1].body


class Agent:
    """A real `podlight agent` process."""

    def __init__(self, config_file, url, prefix=(), env=None):
        self.url = url
        self._output = config_file.with_suffix(".log")
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "podlight", "agent", "--config", config_file],
                stdout=output,
                stderr=output,
                env=os.environ | (env or {}),
            )

    def output(self):
        return self._output.read_text()

    def is_ready(self):
        assert self.process.poll() is None, self.output()
        try:
            return (
                urllib3.request("GET", f"{self.url}/readyz", retries=False, timeout=60).status
                == 200
            )
        except urllib3.exceptions.HTTPError:
            return False

    def metrics(self):
        return urllib3.request("GET", f"{self.url}/metrics", timeout=60).data.decode()

    def metric(self, name, **labels):
        """The sum of the series of `podlight_agent_<name>` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.metrics())
            for sample in family.samples
            if sample.name == f"podlight_agent_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_until_held(self, log):
        """A kubelet leaves a log for at least half a second, which a busy test machine may need."""
        folder = Path(f"/proc/{self.process.pid}/fd")
        wait_for(lambda: any(os.path.realpath(link) == str(log.path) for link in folder.iterdir()))

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.output()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Node:
    """Within a `with` block: folders, a stand-in API (`api`) and exporter (`facts`), and agents."""

    def __init__(self, folder):
        self.folder = folder
        self.logs_dir = folder / "pods"
        self.state_dir = folder / "state"
        self.logs_dir.mkdir(parents=True)
        self.agents = []
        self._stack = ExitStack()

    def __enter__(self):
        self.api = self._stack.enter_context(KubeApi())
        self.facts = self._stack.enter_context(FactSink())
        return self

    def __exit__(self, *error):
        for agent in self.agents:
            agent.kill()
            print(agent.output())
        self._stack.close()
        assert not any("Traceback" in agent.output() for agent in self.agents)

    def config(self, agent=None, **settings):
        return {
            "state_dir": str(self.state_dir),
            "kubernetes": {"url": self.api.url},
            "agent": {
                "node": "node-1",
                "logs_dir": str(self.logs_dir),
                "listen": f"127.0.0.1:{free_port()}",
                "exporter_url": self.facts.url,
                "flush_seconds": 0.05,
                "sampling": {"enabled": False},
                **(agent or {}),
            },
            **settings,
        }

    def launch(self, prefix=(), env=None, **settings):
        """Start an agent with these settings, such as `loki={"url": ...}`, and do not wait."""
        config = self.config(**settings)
        file = self.folder / f"agent-{len(self.agents)}.yaml"
        file.write_text(json.dumps(config))
        self.agents.append(Agent(file, f"http://{config['agent']['listen']}", prefix, env))
        return self.agents[-1]

    def start(self, **settings):
        """Start an agent, and wait until it is ready."""
        agent = self.launch(**settings)
        wait_for(agent.is_ready, "the agent")
        return agent

    def task(self, name, namespace="airflow", known=True, annotations=None, **options):
        """The log of a new executor pod that runs `attempt(name)`."""
        pod = make_task_pod(name, attempt(name), namespace, **options)
        pod["metadata"]["annotations"] |= annotations or {}
        return self._add(pod, "base", known)

    def pod(self, name, labels, namespace="airflow", container="base", known=True, notes=None):
        """The log of any other new pod."""
        return self._add(make_pod(name, namespace, labels, notes), container, known)

    def finish(self, log):
        """Have the API say that the pod has ended."""
        log.pod["status"]["phase"] = "Succeeded"
        self.api.put(log.pod)

    def delete(self, log):
        self.finish(log)
        self.api.delete(log.pod)
        log.delete()

    def _add(self, pod, container, known):
        if known:
            self.api.put(pod)
        return PodLog(self.logs_dir, pod, container)
