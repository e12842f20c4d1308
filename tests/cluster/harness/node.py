"""Runs Kubernetes inside the sandbox. When any part of it ends, the whole cluster does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import trustme

from tests.cluster.harness import layout
from tests.cluster.harness.isolation import isolate
from tests.cluster.harness.layout import API, KUBECONFIG, NODE, NODE_IP, RUN, TOOLS
from tests.support.waiting import wait_for

CA, CERT, KEY = (str(RUN / name) for name in ("ca.pem", "cert.pem", "key.pem"))
_ETCD, _ETCD_PEERS = "http://127.0.0.1:2379", "http://127.0.0.1:2380"
_started = {}


def _write(name, content):
    path = RUN / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def _start(program, **flags):
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    with (RUN / f"log/{program}.log").open("w") as log:
        _started[program] = subprocess.Popen([program, *arguments], stdout=log, stderr=log)


def _check_alive():
    for program, process in _started.items():
        if process.poll() is not None:
            sys.exit(f"{program} ended with status {process.returncode}")


def _wait_for_kubectl(command):
    def succeeds():
        _check_alive()
        return subprocess.run(["kubectl", *command.split()], capture_output=True).returncode == 0

    wait_for(succeeds, f"kubectl {command}", seconds=400)


def _write_credentials():
    """One administrator's certificate serves every component, as client and as server."""
    authority = trustme.CA()
    admin = authority.issue_cert(
        NODE_IP, layout.API_SERVICE_IP, common_name="admin", organization_name="system:masters"
    )
    authority.cert_pem.write_to_path(CA)
    admin.cert_chain_pems[0].write_to_path(CERT)
    admin.private_key_pem.write_to_path(KEY)
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": API, "certificate-authority": CA}}],
        "users": [{"name": "admin", "user": {"client-certificate": CERT, "client-key": KEY}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    _write(KUBECONFIG.name, config).chmod(0o600)


def _start_runtime():
    bridge = {
        "type": "bridge",
        "bridge": "pods0",
        "isGateway": True,
        "hairpinMode": True,
        "ipam": {
            "type": "host-local",
            "subnet": layout.POD_RANGE,
            "routes": [{"dst": "0.0.0.0/0"}],
        },
    }
    network = _write(
        "cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    )
    config = f"""
        version = 2
        imports = []
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "pause:test"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "{TOOLS}/debian/usr/lib/cni", conf_dir = "{network.parent}" }}
    """
    _start("containerd", config=_write("containerd.toml", config))


def _start_api():
    os.environ["ETCD_UNSUPPORTED_ARCH"] = "arm64"
    _start(
        "etcd",
        data_dir="/run/etcd",
        listen_client_urls=_ETCD,
        advertise_client_urls=_ETCD,
        listen_peer_urls=_ETCD_PEERS,
    )
    _start(
        "kube-apiserver",
        etcd_servers=_ETCD,
        advertise_address=NODE_IP,
        service_cluster_ip_range=layout.SERVICE_RANGE,
        authorization_mode="Node,RBAC",
        client_ca_file=CA,
        tls_cert_file=CERT,
        tls_private_key_file=KEY,
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=KEY,
        service_account_signing_key_file=KEY,
        kubelet_client_certificate=CERT,
        kubelet_client_key=KEY,
        kubelet_preferred_address_types="InternalIP",
        # With this etcd, the feature makes the API refuse the watches of Spark's client.
        **({"feature_gates": "WatchList=false"} if os.environ.get("WITH_SPARK") else {}),
    )


def _start_controllers():
    shared = {"kubeconfig": KUBECONFIG, "leader_elect": "false", "secure_port": 0}
    _start(
        "kube-controller-manager",
        root_ca_file=CA,
        service_account_private_key_file=KEY,
        flex_volume_plugin_dir="/var/lib/volume-plugins",
        node_monitor_grace_period="10m",  # A busy machine is not a lost node.
        **shared,
    )
    _start("kube-scheduler", **shared)


def _start_kubelet():
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": CA}},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failSwapOn": False,
        "maxPods": layout.MAX_PODS,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/volume-plugins",
        "volumeStatsAggPeriod": "2s",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    }
    _start("kubelet", config=_write("kubelet.json", config), kubeconfig=KUBECONFIG, node_ip=NODE_IP)


def _start_services():
    _start(
        "kube-proxy",
        kubeconfig=KUBECONFIG,
        cluster_cidr=layout.POD_RANGE,
        iptables_min_sync_period="100ms",
        oom_score_adj=0,
        # Anything but zero would be written to a setting that the whole machine shares.
        conntrack_max_per_core=0,
        conntrack_tcp_timeout_established=0,
        conntrack_tcp_timeout_close_wait=0,
    )
    zones = f""".:53 {{
        bind {NODE_IP}
        kubernetes cluster.local {{
            kubeconfig {KUBECONFIG} test
        }}
    }}"""
    _start("coredns", conf=_write("Corefile", zones))


def main():
    if os.getppid() != 1 or Path("/proc/1/comm").read_text().strip() != "catatonit":
        sys.exit("this runs only inside the sandbox: use `make cluster-up`")
    isolate()
    _write_credentials()
    _start_api()
    _start_runtime()
    _wait_for_kubectl("get --raw /readyz")
    _start_controllers()
    _start_kubelet()
    _start_services()
    _wait_for_kubectl(f"wait --for=condition=Ready node/{NODE}")
    _wait_for_kubectl("get serviceaccount default")
    (RUN / "ready").touch()
    os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
    _check_alive()


if __name__ == "__main__":
    main()
