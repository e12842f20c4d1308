"""Renders the chart with the real Helm, which needs no cluster."""

import json
import subprocess

import yaml

from tests.cluster.harness.layout import BIN, CHART

LOKI = {"url": "http://loki:3100"}


class Refused(Exception):
    """Helm's message for values that the chart does not accept."""


def render_text(values, *options, release="podlight", namespace="podlight", helm="helm"):
    command = [BIN / helm, "template", release, CHART, "--namespace", namespace, "--values=-"]
    done = subprocess.run(
        [*command, *options], input=json.dumps(values), text=True, capture_output=True
    )
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout


class Rendered:
    """The objects that the chart makes from *values*."""

    def __init__(self, values, *options, **names):
        documents = yaml.safe_load_all(render_text(values, *options, **names))
        self.objects = [document for document in documents if document]

    def all(self, kind):
        return [one for one in self.objects if one["kind"] == kind]

    def one(self, kind, part=""):
        (found,) = [one for one in self.all(kind) if one["metadata"]["name"].endswith(part)]
        return found

    def template(self, part):
        return self.one({"agent": "DaemonSet", "exporter": "Deployment"}[part])["spec"]["template"]

    def pod(self, part):
        return self.template(part)["spec"]

    def container(self, part):
        return self.pod(part)["containers"][0]

    def configuration(self, part):
        return self.one("ConfigMap", part)["data"]["podlight.yaml"]

    def secret_files(self, part):
        """Each mounted path, with its Secret's name, its key, and whether it is optional."""
        mounts = {one["name"]: one["mountPath"] for one in self.container(part)["volumeMounts"]}
        return {
            f"{mounts[volume['name']]}/{item['path']}": (one["name"], item["key"], one["optional"])
            for volume in self.pod(part)["volumes"]
            for source in volume.get("projected", {}).get("sources", ())
            if (one := source.get("secret"))
            for item in one["items"]
        }
