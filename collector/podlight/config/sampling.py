"""How the agent measures what pods use."""

from podlight.config.base import Positive, Seconds, Section


class Sampling(Section, frozen=True, kw_only=True):
    """How the agent measures what pods use."""

    enabled: bool = True
    """Read the cgroups and sockets of Airflow's pods."""
    cgroup_dir: str = "/sys/fs/cgroup"
    """Where the node's cgroups are mounted."""
    proc_dir: str = "/proc"
    """Where the node's `/proc` is mounted."""
    interval_seconds: Seconds = 2
    """The shortest time between two samples of a pod."""
    budget_millicores: Positive = 25
    """The most CPU that sampling may take. The interval stretches to stay inside it."""
    database_ports: tuple[Positive, ...] = (
        *(5432, 5433, 5439, 6432, 6543, 25060, 25061, 26257),
        *(3306, 3307, 6033),
        *(1433, 1521, 9042, 27017),
    )
    """A connection to one of these is a database connection. The default has PostgreSQL,
    Redshift, PgBouncer, CockroachDB, MySQL, ProxySQL, SQL Server, Oracle, Cassandra and MongoDB.
    """
