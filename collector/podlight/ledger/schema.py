"""The ledger's tables. Times are Unix seconds. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()


def partial_index(name: str, *columns: str, where: str) -> Index:
    """Declare an index of the rows *where* a condition holds. Its migration creates it.

    The `postgresql_where` option would import that dialect in every command, which takes 40 ms.
    """
    return Index(name, *columns, info={"where": where})


records = Table(
    "records",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("open", Boolean, nullable=False),
    Column("due_at", Double),
    Column("progress", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),
    partial_index("records_open", "open", where="open"),
    partial_index("records_due", "due_at", where="due_at IS NOT NULL"),
)
"""Each attempt's record, in the form that `stored` gives, and its `Progress`."""

# The conditions of partial indexes. SQLite uses such an index only if a query repeats its text.
RARE_STATES = ("failed", "skipped", "stopped", "unknown")
IN_RARE_STATE = f"state IN {RARE_STATES}"
IN_ANY_INSTALL = "install <> ''"
"""It always holds. SQLite has no statistics, and would else prefer this index to better ones."""
IS_LARGE = {
    "duration": "duration >= 60",
    "cpu_seconds": "cpu_seconds >= 60",
    "peak_memory_bytes": "peak_memory_bytes >= 1073741824",
}
"""Only large figures are indexed, so the short tasks that come by the thousand cost no writes."""

attempts = Table(
    "attempts",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("install", Text, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("map_index", Integer, nullable=False),
    Column("try_number", Integer, nullable=False),
    Column("loop", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("cause", Text),
    Column("began_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("duration", Double),
    Column("cpu_seconds", Double),
    Column("peak_memory_bytes", BigInteger),
    Column("worker", Text),
    Column("execution", Integer, nullable=False, server_default="0"),
    Column("owner", Text, nullable=False, server_default=""),
    Column("will_retry", Boolean),
    Column("run_started_at", Double),
    Column("pool", Text),
    Index("attempts_began", "began_at"),
    Index("attempts_run", "run_id", "dag_id"),
    partial_index("attempts_pool", "pool", "ended_at", where="pool IS NOT NULL"),
    Index("attempts_task", "dag_id", "task_id", "began_at"),
    partial_index("attempts_worker", "worker", "ended_at", where="worker IS NOT NULL"),
    partial_index("attempts_cause", "cause", "began_at", where="cause IS NOT NULL"),
    partial_index("attempts_state", "state", "began_at", where=IN_RARE_STATE),
    partial_index("attempts_install", "install", "began_at", where=IN_ANY_INSTALL),
    *(partial_index(f"attempts_{name}", name, where=test) for name, test in IS_LARGE.items()),
)
"""What attempts are filtered and sorted by, kept narrow so that a scan is quick.

`worker` is the key of the shared pod that last ran the attempt. `pool` is null for the default.
"""

pods = Table(
    "pods",
    metadata,
    Column("key", Text, primary_key=True),
    Column("install", Text, nullable=False),
    Column("component", Text),
    Column("began_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("record", LargeBinary, nullable=False),
    Index("pods_ended", "ended_at"),
)
"""Each `PodRecord`, under `install/uid`. One that Kubernetes never described has no component."""

executions = Table(
    "executions",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("first_key", LargeBinary, nullable=False),
    Column("number", Integer, nullable=False),
    Index("executions_first", "first_key"),
)
"""The attempts whose id an earlier one had, in a run that was deleted."""

archive_pages = Table(
    "archive_pages",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("record", LargeBinary, nullable=False),
)
"""The earlier pods and processes of an attempt that has many."""

launches = Table(
    "launches",
    metadata,
    Column("launch_id", Text, primary_key=True),
    Column("pod_key", Text, primary_key=True),
    Column("claims", Boolean, primary_key=True),
    Column("at", Double, nullable=False),
    Column("claim", LargeBinary),
    Index("launches_pod", "pod_key"),
)
"""The pods that carry each launch id, and those whose consoles claim it."""

tallies = Table(
    "tallies",
    metadata,
    Column("install", Text, primary_key=True),
    Column("dag_id", Text, primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("tally", LargeBinary, nullable=False),
)
"""The stored counters of one task, or with empty ids of one DAG or install."""

outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("channel", Text, nullable=False),
    Column("destination", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Column("retry_at", Double),
    Column("problem", Text),
    Index("outbox_destination", "channel", "destination", "id"),
    sqlite_autoincrement=True,
)
"""Messages that were committed with their reason, and have yet to be delivered.

One that its destination refused is set aside: it has a `problem`, and waits for `retry_at`.
"""

bookmarks = Table(
    "bookmarks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)
"""Where a source or a job has got to."""
