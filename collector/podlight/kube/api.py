"""Finds the Kubernetes API and its credentials."""

import os
from pathlib import Path

from podlight.config.base import Endpoint
from podlight.model.errors import PodlightError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def find_api(setting: bool | Endpoint) -> Endpoint:
    """Return the API that the `kubernetes` setting means. Call it again to renew credentials."""
    if isinstance(setting, Endpoint):
        return setting
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if host and "KUBECONFIG" not in os.environ:
        host = f"[{host}]" if ":" in host else host
        return Endpoint(
            url=f"https://{host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}",
            token_file=str(_ACCOUNT / "token"),
            ca_file=str(_ACCOUNT / "ca.crt"),
        )
    return _from_kubeconfig()


def _from_kubeconfig() -> Endpoint:
    # This import takes 20 MiB, which an agent in a pod does not need to spend.
    from kubernetes import client, config

    found = client.Configuration()
    try:
        file = os.environ.get("KUBECONFIG")
        config.load_kube_config(file, client_configuration=found, persist_config=False)
        header = found.auth_settings().get("BearerToken", {}).get("value") or ""
        return Endpoint(
            url=found.host,
            token=header.rpartition(" ")[2],
            ca_file=found.ssl_ca_cert or "",
            cert_file=found.cert_file or "",
            key_file=found.key_file or "",
        )
    except Exception as error:
        # A parser's message may quote the file, and the file holds credentials.
        cause = error if isinstance(error, config.ConfigException) else type(error).__name__
        raise PodlightError(
            f"cannot find Kubernetes ({cause}): set KUBECONFIG, or `kubernetes: false`"
        ) from None
