"""Builds the images of the tests' own pods, and loads them into the node.

Airflow's has the project's pinned version, unless `AIRFLOW_PINS` names another list of pins.
With `WITH_SPARK` set it has Spark too, and there is an image for Spark's own pods.
With `RELEASED` set to the folder of an earlier release's sources, there is an image of that.
"""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path

from tests.cluster.harness import layers, sandbox
from tests.cluster.harness.layout import REPO, RUN, TOOLS

_CACHE = TOOLS / "layers"
_AIRFLOW = ("apache-airflow", "apache-airflow-providers-cncf-kubernetes")
_SPARK = ("pyspark==4.3.0", "apache-airflow-providers-apache-spark==6.4.0")


def _write_layer(file, write, *arguments):
    partial = file.with_suffix(".partial")
    with tarfile.open(partial, "w") as tar:
        write(tar, *arguments)
    return partial.rename(file)


def _cached_layer(name, write, *arguments):
    """Made again only when what it is made from has changed."""
    sources = (REPO / "requirements.txt", Path(layers.__file__), TOOLS / "node.installed")
    made_from = [sys.version, layers.PYTHON, arguments, *(source.read_text() for source in sources)]
    file = _CACHE / f"{name}-{hashlib.sha256(repr(made_from).encode()).hexdigest()[:16]}.tar"
    if not file.exists():
        _CACHE.mkdir(exist_ok=True)
        for stale in _CACHE.glob(f"{name}-*"):
            stale.unlink()
        _write_layer(file, write, *arguments)
    return file


def build():
    """Each image's name, with its layers and its settings."""
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    base = project["dependencies"]

    shell = _cached_layer("shell", layers.write_shell)
    python = _cached_layer("python", layers.write_python)
    pinned = ["--constraint", "requirements.txt", *base]
    if other := os.environ.get("AIRFLOW_PINS"):
        pins = re.findall(r"^\S+==\S+", Path(other).read_text(), re.M)
        airflow = _cached_layer(Path(other).parent.name, layers.write_packages, *base, *pins)
    else:
        airflow = _cached_layer("airflow", layers.write_packages, *pinned, *_AIRFLOW, "numpy")
    podlight = _write_layer(RUN / "tmp/podlight.tar", layers.write_podlight)
    path = "PATH=/usr/bin:/bin"
    airflow_settings = {"User": "50000:0", "Env": [f"PATH={layers.ENVIRONMENT}/bin:/bin"]}
    airflow_layers, others = [shell, python, airflow, podlight], {}
    if os.environ.get("WITH_SPARK"):
        script = (REPO / "tests/cluster/spark/entrypoint.sh").read_text()
        airflow_layers.append(_cached_layer("spark", layers.write_spark, script, *_SPARK))
        packages = sysconfig.get_path("purelib", "venv", {"base": layers.ENVIRONMENT})
        airflow_settings["Env"] += ["JAVA_HOME=/opt/java", f"SPARK_HOME={packages}/pyspark"]
        entry_point = {"Entrypoint": ["/opt/entrypoint.sh"], "WorkingDir": "/tmp"}
        others["spark:test"] = airflow_layers, airflow_settings | entry_point
    if released := os.environ.get("RELEASED"):
        version = tomllib.loads(Path(released, "pyproject.toml").read_text())["project"]["version"]
        wanted = ["--constraint", f"{released}/requirements.txt", f"{released}[collector]"]
        stack = [shell, python, _cached_layer("released", layers.write_packages, *wanted)]
        others[f"podlight:{version}"] = stack, airflow_settings | {"Entrypoint": ["podlight"]}
    return others | {
        "pause:test": (
            [_cached_layer("pause", layers.write_pause)],
            {"Entrypoint": ["/pause", "-P"]},
        ),
        "shell:test": ([shell], {"Env": [path]}),
        "airflow:test": (airflow_layers, airflow_settings),
    }


def load(images):
    """Import them as one archive of the kind that `docker save` writes."""
    files = {file for stack, _ in images.values() for file in stack}
    digests = {}
    # Within the node, this folder is in memory.
    inside = "/var/lib/containerd/images.tar"
    archive = Path(f"/proc/{sandbox.first_process().pid}/root{inside}")
    with tarfile.open(archive, "w", copybufsize=1 << 20) as tar:
        for file in files:
            with file.open("rb") as stream:
                digests[file] = f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"
            tar.add(file, file.name)
        manifest = []
        for number, (name, (stack, settings)) in enumerate(images.items()):
            config = {
                "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
                "os": "linux",
                "config": settings,
                "rootfs": {"type": "layers", "diff_ids": [digests[file] for file in stack]},
            }
            _add_json(tar, f"{number}.json", config)
            names = [file.name for file in stack]
            manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": names})
        _add_json(tar, "manifest.json", manifest)
    import_archive(inside)
    archive.unlink()


def import_archive(file):
    command = ["ctr", "--namespace=k8s.io", "images", "import", file]
    sandbox.enter(command, check=True, stdout=subprocess.DEVNULL)


def _add_json(tar, name, value):
    data = json.dumps(value).encode()
    member = tarfile.TarInfo(name)
    member.size = len(data)
    tar.addfile(member, io.BytesIO(data))
