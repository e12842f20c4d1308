"""The ledger's tables. Times are Unix seconds. A change here needs a migration."""

from typing import Any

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
    text,
)

metadata = MetaData()


def _only(condition: str) -> dict[str, Any]:
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


records = Table(
    "records",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("open", Boolean, nullable=False),
    Column("due_at", Double),
    Column("progress", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("records_open", "open", **_only("open")),
    Index("records_due", "due_at", **_only("due_at IS NOT NULL")),
)
"""Each attempt's record, in the form that `stored` gives, and its `Progress`."""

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
    Index("attempts_run", "dag_id", "run_id"),
    Index("attempts_pool", "pool", "ended_at", **_only("pool IS NOT NULL")),
    Index("attempts_task", "dag_id", "task_id", "began_at"),
    Index("attempts_worker", "worker", "ended_at", **_only("worker IS NOT NULL")),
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
