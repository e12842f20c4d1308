"""What the plugin costs a task, beside stock Airflow in the same run.

Each case runs the KubernetesExecutor's pod command against a real API server, in turn with the
others. Airflow's start varies by more than the plugin costs. So `cpu` counts inside the pod's
processes (see plugin_cpu/sitecustomize.py), and gives the median of its rounds. `pod` and `flood`
measure from outside, and give the least: the CPU of all processes, and the peak of the largest.

    make bench-plugin ARGS="cpu --top 20 --airflow 2.11"
    make bench-plugin ARGS="pod flood --rounds 10 --lines 200000"
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.servers.otelcol import otelcol
from tests.support.airflow import ROOT, run_airflow

DAGS = ROOT / "tests/plugin/dags"
METER = Path(__file__).with_name("plugin_cpu")
EMPTY_PLUGIN = """
from airflow.plugins_manager import AirflowPlugin
class PodlightPlugin(AirflowPlugin):
    name = "podlight"
"""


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
    succeeded = "select count(*) from task_instance where run_id like ? and state='success'"
    assert airflow.query(succeeded, f"{task}+%") == [(len(runs),)]
    least = {name: [min(one) for one in zip(*rows, strict=True)] for name, rows in samples.items()}
    print(f"\n{f'{lines:,} lines':22}{'wall s':>24}{'CPU s':>24}{'MiB':>24}")
    for name, figures in least.items():
        pairs = zip(figures, least["stock"], strict=True)
        cells = (f"{new:.3f} ({new - old:+.3f}, {new / old:.2f}x)" for new, old in pairs)
        print(f"{name:22}" + "".join(f"{cell:>24}" for cell in cells), flush=True)


def count_cpu(airflow, stock, cases, rounds, top):
    """Print the CPU inside the plugin, and with *top* the imports and calls that take the most."""
    runs = [("nothing", f"cpu+{number}") for number in range(rounds * len(cases) + 1)]
    commands, folder = iter(airflow.queue("pods", runs)), airflow.home / "cpu"
    folder.mkdir()

    def run(env):
        path = f"{METER}:{env.get('PYTHONPATH', DAGS)}"
        env = env | {"PYTHONPATH": path, "PLUGIN_CPU": str(folder)}
        done = airflow.run_pod(next(commands), **env)
        assert done.returncode == 0, done.stderr.decode()
        assert b"podlight: " not in done.stdout + done.stderr, done.stdout + done.stderr
        if "OTEL_EXPORTER_OTLP_ENDPOINT" in env:
            assert b'"sends_span":true' in done.stdout, done.stdout
        for file in folder.glob("*-*.json"):
            yield file.name.partition("-")[0], json.loads(file.read_text())
            file.unlink()

    modules = {"parent": [], "task": []}
    for role, found in run(stock):
        modules[role] += found["modules"]
    # What the parent imports before it forks, the task's process need not.
    modules["parent"] += modules["task"]
    (folder / "stock.json").write_text(json.dumps(modules))
    samples = {name: [Counter() for _ in range(rounds)] for name in cases}
    for number in range(rounds):
        for name, env in cases.items():
            for role, found in run(env):
                for label, seconds in found["seconds"].items():
                    samples[name][number][role, label] += seconds * 1000
    print(f"\n{'ms of CPU in the plugin':26}{'median':>8}{'least':>8}{'most':>8}{'imports':>9}")
    for name, rows in samples.items():
        totals = [row.total() for row in rows]
        medians = Counter({key: statistics.median(row[key] for row in rows) for key in rows[0]})
        imports = sum(used for (_, label), used in medians.items() if label.startswith("import"))
        spread = f"{statistics.median(totals):8.1f}{min(totals):8.1f}{max(totals):8.1f}"
        print(f"{name:26}{spread}{imports:9.1f}")
        for (role, label), used in medians.most_common(top):
            print(f"{used:34.2f}  {role:7}{label}")


def point_at(endpoint):
    address = "{}:{}".format(*endpoint.getsockname())
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", "PODLIGHT_PLUGIN__FORWARD": address}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["cpu"], help="cpu, pod or flood")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--lines", type=int, default=200_000)
    parser.add_argument("--top", type=int, default=0, help="List so many of the dearest parts.")
    parser.add_argument("--airflow", help="A version that `make test-airflows` has installed.")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        run_airflow(
            Path(name), DAGS, options.airflow, {"PYTHONPATH": str(DAGS), "CASES_FOLDER": name}
        ) as airflow,
        otelcol(Path(name) / "collector") as collector,
        socket.socket() as refusing,
        socket.create_server(("127.0.0.1", 0)) as hanging,
    ):
        refusing.bind(("127.0.0.1", 0))
        stock = {"PYTHONPATH": f"{hide_plugin(Path(name) / 'stock')}:{DAGS}"}
        plugin = {"PODLIGHT_CLUSTER": "bench"}
        http = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url}
        grpc = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        if "cpu" in options.parts:
            cases = {
                "without spans": plugin,
                "with spans": plugin | http,
                "with spans over gRPC": plugin | grpc,
                "with a plugin setting": plugin | {"PODLIGHT_PLUGIN__SILENT_SECONDS": "600"},
                "a task of 6 s": plugin | {"SLEEP_SECONDS": "6"},
            }
            count_cpu(airflow, stock, cases, options.rounds, options.top)
            assert len(collector.spans()) > options.rounds
        cases = {"stock": stock, "plugin": plugin}
        if "pod" in options.parts:
            endpoints = {
                "spans exported": http,
                "endpoints refusing": point_at(refusing),
                "endpoints hanging": point_at(hanging),
            }
            compare(airflow, "nothing", cases | endpoints, options.rounds)
        if "flood" in options.parts:
            compare(airflow, "flood", cases, max(options.rounds // 5, 1), options.lines)


if __name__ == "__main__":
    main()
