"""One release of the chart on the test cluster."""

import json

import urllib3

from tests.cluster.harness.layout import CHART
from tests.cluster.kube import PATIENCE, is_ready, manifest, run
from tests.support.waiting import wait_for

API_TOKEN = "token-for-every-install"


class Release:
    """The release `podlight`, in a namespace of its own, as docs/install.md sets it up."""

    def __init__(self, kube, namespace, helm="helm"):
        self._helm = helm
        self.kube = kube
        self.namespace = namespace
        kube.create_namespace(namespace, security="privileged")
        self.ledger_folder = kube.create_volume(namespace)

    def create_secret(self, name, **values):
        self.kube.create(manifest("Secret", name, self.namespace, stringData=values))

    def helm(self, verb, *arguments, values=None):
        command = [self._helm, verb, "podlight", *arguments, "--namespace", self.namespace]
        if values:
            command.append("--values=-")
        return run(*command, text=json.dumps(values))

    def install(self, *options, chart=CHART, values=None):
        return self.helm("install", chart, "--wait", "--timeout=3m", *options, values=values)

    def upgrade(self, *options, chart=CHART):
        self.helm("upgrade", chart, "--wait", "--timeout=3m", "--reset-then-reuse-values", *options)
        self._wait_for_roll()

    def roll_back(self):
        self.helm("rollback", "--wait", "--timeout=3m")
        self._wait_for_roll()

    def _wait_for_roll(self):
        """Helm returns as the new pods are ready, while the old agent may still be draining."""
        for workload in ("daemonset/podlight-agent", "deployment/podlight-exporter"):
            run("kubectl", "rollout", "status", workload, "-n", self.namespace, "--timeout=3m")
        wait_for(lambda: len(self.pods("agent")) == 1, "the old agent to go", PATIENCE)

    def scale_exporter(self, replicas, ready=True):
        exporter = "deployment/podlight-exporter"
        run("kubectl", "scale", exporter, "-n", self.namespace, f"--replicas={replicas}")

        def scaled():
            return list(map(is_ready, self.pods("exporter"))) == [ready] * replicas

        wait_for(scaled, f"{replicas} exporters", PATIENCE)

    def pods(self, part):
        return self.kube.pods(self.namespace, f"app.kubernetes.io/component={part}")

    def pod(self, part):
        (pod,) = self.pods(part)
        return pod

    def url(self, part):
        pod = self.pod(part)
        port = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
        return f"http://{pod['status']['podIP']}:{port}"

    def exporter_url(self):
        """The address of a ready replica, which unlike the Service's works at once."""
        pod = next(filter(is_ready, self.pods("exporter")))
        return f"http://{pod['status']['podIP']}:9465"

    def attempts(self, install, dag_id):
        """A DAG's attempts by task."""
        return {one["attempt"][1]: one for one in self.ask(install=install, dag_id=dag_id)}

    def ask(self, **query):
        """The attempts that the exporter's API gives."""
        reply = urllib3.request(
            "GET",
            f"{self.exporter_url()}/v1/attempts",
            fields=query,
            headers={"Authorization": f"Bearer {API_TOKEN}"},
            timeout=60,
        )
        assert reply.status == 200, reply.data
        return reply.json()["attempts"]
