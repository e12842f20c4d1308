"""What the plugin costs a task, beside stock Airflow in the same run.

Each case runs the KubernetesExecutor's pod command against a real API server, in turn with the
others. Airflow's start varies by more than the plugin costs, so each figure is the least of its
rounds. CPU is that of all the pod's processes, and memory is the peak of the largest.

    make bench-plugin ARGS="--rounds 10 --lines 200000 --airflow 2.11"
"""

import argparse
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.airflow import ROOT, run_airflow
from tests.support.loopback import LoopbackServer

EMPTY_PLUGIN = """
from airflow.plugins_manager import AirflowPlugin
class PodlightPlugin(AirflowPlugin):
    name = "podlight"
"""


class SpanSink(LoopbackServer):
    requests = 0

    def handle(self, request):
        self.requests += 1
        request.reply(200)


def hide_plugin(folder):
    """A folder that, first on the path, leaves nothing of the plugin but empty entry points."""
    package = folder / "podlight_airflow"
    package.mkdir(parents=True)
    for name, text in {"__init__": "", "policy": "", "plugin": EMPTY_PLUGIN}.items():
        (package / f"{name}.py").write_text(text)
    return folder


def measure(command, env, lines):
    """Wall seconds, CPU seconds and peak MiB."""
    with tempfile.TemporaryFile() as console:
        began = time.perf_counter()
        process = subprocess.Popen(command, env=env, stdout=console, stderr=console)
        _, process.returncode, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        console.seek(0)
        assert process.returncode == 0, console.read()
        assert sum(b"of the flood" in line for line in console) == lines
    return wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def compare(airflow, task, cases, rounds, lines=0):
    runs = [(task, f"{task}+{number}") for number in range(rounds * len(cases))]
    commands = iter(airflow.queue("pods", runs))
    base = {**airflow.env, "AIRFLOW_IS_K8S_EXECUTOR_POD": "True", "FLOOD_LINES": str(lines)}
    samples = {name: [] for name in cases}
    for _ in range(rounds):
        for name, env in cases.items():
            samples[name].append(measure(next(commands), base | env, lines))
    succeeded = "select count(*) from task_instance where task_id=? and state='success'"
    assert airflow.query(succeeded, task) == [(len(runs),)]
    least = {name: [min(one) for one in zip(*rows, strict=True)] for name, rows in samples.items()}
    print(f"\n{f'{lines:,} lines':22}{'wall s':>24}{'CPU s':>24}{'MiB':>24}")
    for name, figures in least.items():
        pairs = zip(figures, least["stock"], strict=True)
        cells = (f"{new:.3f} ({new - old:+.3f}, {new / old:.2f}x)" for new, old in pairs)
        print(f"{name:22}" + "".join(f"{cell:>24}" for cell in cells), flush=True)


def point_at(endpoint):
    address = "{}:{}".format(*endpoint.getsockname())
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", "PODLIGHT_PLUGIN__FORWARD": address}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--lines", type=int, default=200_000)
    parser.add_argument("--airflow", help="A version that `make test-airflows` has installed.")
    options = parser.parse_args()
    dags = ROOT / "tests/plugin/dags"
    with (
        tempfile.TemporaryDirectory() as name,
        run_airflow(
            Path(name), dags, options.airflow, {"PYTHONPATH": str(dags), "CASES_FOLDER": name}
        ) as airflow,
        SpanSink() as sink,
        socket.socket() as refusing,
        socket.create_server(("127.0.0.1", 0)) as hanging,
    ):
        refusing.bind(("127.0.0.1", 0))
        cases = {
            "stock": {"PYTHONPATH": f"{hide_plugin(Path(name) / 'stock')}:{dags}"},
            # Any variable makes the plugin parse its settings.
            "plugin": {"PODLIGHT_CLUSTER": "bench"},
        }
        endpoints = {
            "spans exported": {"OTEL_EXPORTER_OTLP_ENDPOINT": sink.url},
            "endpoints refusing": point_at(refusing),
            "endpoints hanging": point_at(hanging),
        }
        compare(airflow, "nothing", cases | endpoints, options.rounds)
        assert sink.requests
        compare(airflow, "flood", cases, max(options.rounds // 5, 1), options.lines)


if __name__ == "__main__":
    main()
