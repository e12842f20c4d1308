"""Declares the agent's settings."""

from podlight.config.base import Positive, Seconds, Section, check_url, parse_address
from podlight.config.sampling import Sampling


class PodRule(Section, frozen=True, kw_only=True):
    """Matches a pod for which every given part holds. Values may use `*` and `?`."""

    namespaces: tuple[str, ...] = ()
    """The pod is in one of these."""
    labels: dict[str, str] = {}
    """The pod has all of these."""
    annotations: dict[str, str] = {}
    """The pod has all of these."""

    def __post_init__(self) -> None:
        if not (self.namespaces or self.labels or self.annotations):
            raise ValueError("a rule needs namespaces, labels or annotations")


class Agent(Section, frozen=True, kw_only=True):
    """The process on each node."""

    node: str = ""
    """The node's name in Kubernetes. Without it, the host name."""
    logs_dir: str = "/var/log/pods"
    """Where the kubelet keeps pod logs."""
    listen: str = "127.0.0.1:9464"
    """The address of `/metrics`, `/healthz` and `/readyz`."""
    exporter_url: str = ""
    """Where to send facts. Without it, none are kept."""
    exporter_token_file: str = ""
    """A file with the token that the exporter knows agents by."""
    include: tuple[PodRule, ...] = ()
    """Also ship these pods, though they are not Airflow's."""
    exclude: tuple[PodRule, ...] = ()
    """Never ship these pods. It takes priority over `include`."""
    redact: tuple[str, ...] = ()
    """Regular expressions in RE2's syntax. What one matches within a line becomes `***`."""
    spool_mib: Positive = 1024
    """The most disk that waiting lines and facts may take."""
    flush_seconds: Seconds = 0.4
    """How long lines gather before they are spooled and sent."""
    drain_seconds: Seconds = 20
    """How long to keep sending after SIGTERM. What is left stays in the spool."""
    take_over: bool = False
    """If another agent has the state folder, hold the logs open and wait for it, not stop."""
    sampling: Sampling = Sampling()

    def __post_init__(self) -> None:
        parse_address(self.listen)
        if self.exporter_url:
            check_url("exporter_url", self.exporter_url)
