"""How each log agent is started for the benchmark. All do the same job on the same files."""

import json
import shutil

from tests.benchmarks import image
from tests.servers.process import tool
from tests.support.waiting import free_port

_IDS = ("dag_id", "task_id", "run_id", "map_index", "try_number")


def podlight(store, **settings):
    """With every default, facts and sampling included, but for the agent's *settings*."""

    def prepare(logs, state, api, sink, ca_file):
        config = {
            "state_dir": str(state),
            "kubernetes": {"url": api.url},
            store: {"url": sink.url, "token": "token", "ca_file": ca_file},
            "agent": {
                "node": "node-1",
                "logs_dir": str(logs / "pods"),
                "listen": f"127.0.0.1:{free_port()}",
                "exporter_url": api.url,
                **settings,
            },
        }
        (state / "podlight.yaml").write_text(json.dumps(config))
        command = [image.PYTHON, "-m", "podlight", "agent", "--config", state / "podlight.yaml"]
        return command, {}

    return prepare


def vlagent(logs, state, api, sink, ca_file):
    """Its native protocol, on one thread and with the fewest fields: its fastest settings."""
    kubeconfig = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": api.url}}],
        "users": [{"name": "only", "user": {"token": "token"}}],
    }
    (state / "kubeconfig").write_text(json.dumps(kubeconfig))
    dropped = ("container_id", "pod_ip", "pod_node_name")
    command = [
        tool("vlagent"),
        f"-httpListenAddr=127.0.0.1:{free_port()}",
        f"-tmpDataPath={state}",
        f"-remoteWrite.url={sink.url}/insert/native",
        f"-remoteWrite.tlsCAFile={ca_file}",
        "-kubernetesCollector",
        f"-kubernetesCollector.logsPath={logs / 'containers'}",
        "-kubernetesCollector.includePodLabels=false",
        "-kubernetesCollector.includePodAnnotations",
        "-kubernetesCollector.msgField=event",
        "-kubernetesCollector.ignoreFields=" + ",".join(f"kubernetes.{name}" for name in dropped),
    ]
    return command, {"KUBECONFIG": str(state / "kubeconfig"), "GOMAXPROCS": "1"}


def fluent_bit(store):
    """With gzip, an offset database and large buffers. None if it is not on the PATH."""

    def prepare(logs, state, api, sink, ca_file):
        (state / "token").write_text("token")
        notes = [f"{name}=$kubernetes['annotations']['{name}']" for name in _IDS]
        names = ["pod=$kubernetes['pod_name']", "container=$kubernetes['container_name']"]
        namespace = "namespace=$kubernetes['namespace_name']"
        output = {
            "loki": [
                f"labels job=fluent-bit,{namespace}",
                f"structured_metadata {','.join(notes + names)}",
                "remove_keys kubernetes,stream,time,_p",
                "drop_single_key raw",
            ],
            "splunk": [
                "splunk_token token",
                "event_key $log",
                *(f"event_field {pair.replace('=', ' ')}" for pair in [*notes, *names, namespace]),
            ],
        }[store]
        sections = {
            "SERVICE": ["flush 1"],
            "INPUT": [
                "name tail",
                "tag kube.*",
                f"path {logs}/containers/*.log",
                "multiline.parser cri",
                "read_from_head on",
                f"db {state}/offsets.db",
                "db.locking true",
                "buffer_chunk_size 256k",
                "buffer_max_size 1M",
                "mem_buf_limit 50M",
                "file_cache_advise false",
            ],
            "FILTER": [
                "name kubernetes",
                "match *",
                f"kube_url {api.url}",
                f"kube_token_file {state}/token",
                f"kube_tag_prefix kube{str(logs / 'containers').replace('/', '.')}.",
                "merge_log off",
                "labels off",
            ],
            "OUTPUT": [
                f"name {store}",
                "match *",
                "host 127.0.0.1",
                f"port {sink.url.rpartition(':')[2]}",
                "compress gzip",
                *(["tls on", f"tls.ca_file {ca_file}"] if ca_file else []),
                *output,
            ],
        }
        text = "".join(
            f"[{name}]\n" + "".join(f"    {line}\n" for line in lines)
            for name, lines in sections.items()
        )
        (state / "fluent-bit.conf").write_text(text)
        return ["fluent-bit", "--config", state / "fluent-bit.conf"], {}

    return prepare if shutil.which("fluent-bit") else None
