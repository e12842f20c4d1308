"""The exporter's settings, and how commands reach it."""

from ipaddress import ip_network

from podlight.config.base import Positive, Seconds, Section, check_url, parse_address


class Exporter(Section, frozen=True, kw_only=True):
    """The process that keeps the ledger."""

    listen: str = "127.0.0.1:9465"
    """The address of `/metrics` and the API. Beyond loopback, the API always needs credentials."""
    url: str = ""
    """Where commands and Airflow ask. Without it, commands read the ledger themselves."""
    ca_file: str = ""
    """A PEM bundle with which commands check `url`, instead of the system's."""
    token: str = ""
    """The API token that the exporter accepts for every install, and that commands send."""
    token_file: str = ""
    """A file that holds that token."""
    install_tokens_dir: str = ""
    """A folder of files named after installs. Each holds an API token for that install alone."""
    agent_accounts: tuple[str, ...] = ()
    """The service accounts that may send facts, each as `namespace/name`."""
    agent_audience: str = "podlight-exporter"
    """The audience of those accounts' projected tokens."""
    agent_token_file: str = ""
    """A file with a token that may send facts, for agents that have no service account."""
    metrics_token_file: str = ""
    """A file with a token that may read `/metrics`, for a scraper that is not a Prometheus pod."""
    metrics_networks: tuple[str, ...] = ()
    """Networks, such as `10.1.0.0/24`, that may read `/metrics` with no token. Airflow's pods never
    may, unless the network replaces their source address.
    """
    ledger_url: str = ""
    """`postgresql://user:password@host/database`. Without it, SQLite in `state_dir`."""
    ledger_url_file: str = ""
    """A file that holds that URL."""
    shared_ledger: bool = False
    """Run as one of several replicas, which divide the installs. It needs PostgreSQL. The chart
    sets it when `exporter.replicas` is above 1.
    """
    retention_days: Seconds = 35
    """How long the ledger keeps an attempt."""
    ledger_mib: Positive = 4096
    """The most that the ledger may hold. Beyond it, the oldest attempts go early."""
    scrape_seconds: Seconds = 30
    """Prometheus' scrape interval. A new counter is served at zero for twice as long."""
    max_tasks: Positive = 5000
    """The most tasks of one install with series of their own. Others count as `__other__`."""
    max_open: Positive = 50_000
    """The most open attempts, and open pods, held in memory. The ledger keeps any others."""
    idle_task_days: Seconds = 8
    """How long a task keeps its series after its last attempt."""
    node_labels: tuple[str, ...] = (
        "node.kubernetes.io/instance-type",
        "karpenter.sh/capacity-type",
        "eks.amazonaws.com/capacityType",
        "cloud.google.com/gke-spot",
        "kubernetes.azure.com/scalesetpriority",
    )
    """The labels of a pod's node to keep with the pod."""

    def __post_init__(self) -> None:
        parse_address(self.listen)
        if self.url:
            check_url("url", self.url)
        for network in self.metrics_networks:
            try:
                ip_network(network)
            except ValueError as error:
                raise ValueError(f"metrics_networks: {error}") from None
        for account in self.agent_accounts:
            if account.count("/") != 1 or not all(account.split("/")):
                raise ValueError(f"agent_accounts: {account!r} must look like namespace/name")
