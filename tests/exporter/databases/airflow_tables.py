"""Airflow's tables in miniature: the columns that Podlight reads, and the indexes on them.

The tests against real Airflows check that each real schema has all of these.
"""

import uuid
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from podlight.config.databases import Login
from podlight.exporter.sources.databases.session import parse_url

VERSIONS = ("2.11", "3.1", "3.4")
TIME = sa.TIMESTAMP(timezone=True).with_variant(mysql.TIMESTAMP(fsp=6), "mysql")
TEXT = sa.String(100)


class Region(sa.TypeDecorator):
    impl = sa.Uuid().with_variant(mysql.BINARY(16), "mysql")
    cache_ok = True

    def process_bind_param(self, value, dialect):
        return value.bytes if value and dialect.name == "mysql" else value


def define_tables(version):
    three, regions = version >= "3", version >= "3.4"
    schema = sa.MetaData()

    def table(name, indexes, serial=False, **kinds):
        types = {"text": TEXT, "time": TIME, "number": sa.Integer, "flag": sa.Boolean}
        types |= {"uuid": sa.Uuid, "region": Region, "json": sa.JSON}
        made = sa.Table(name, schema, *[sa.Column("id", sa.Integer, primary_key=True)] * serial)
        for kind, names in kinds.items():
            for column in names.split():
                made.append_column(sa.Column(column, types[kind], nullable=True))
        for number, index in enumerate(filter(None, indexes)):
            columns, _, where = index.partition(" WHERE ")
            partial = {"postgresql_where": sa.text(where)} if where else {}
            sa.Index(f"{name}_{number}", *(made.c[one] for one in columns.split()), **partial)

    logical = "logical_date" if three else "execution_date"
    table(
        "dag",
        ["dag_id"],
        text="dag_id",
        flag=f"is_paused {'is_stale' if three else 'is_active'}"
        + " is_draining timetable_asset_gated" * regions,
        number="max_active_runs",
        time="next_dagrun next_dagrun_create_after",
    )
    table(
        "dag_run",
        ["dag_id", "dag_id state", "dag_id run_id", f"dag_id {logical}"]
        + [f"state dag_id WHERE state = '{state}'" for state in ("running", "queued")],
        serial=True,
        text="dag_id run_id state run_type",
        time=f"{logical} data_interval_start data_interval_end queued_at start_date end_date"
        + " run_after" * three,
        number="clear_number",
        json="context_carrier" * three,
    )
    place = "region_id region_index" if regions else "map_index"
    attempt = {
        "text": "dag_id task_id run_id state queue pool operator next_method",
        "time": "queued_dttm start_date end_date updated_at" + " scheduled_dttm" * three,
        "number": f"try_number max_tries pool_slots {place.split()[-1]}",
    }
    current = ["working_set state", "working_set dag_id run_id state"] * regions
    table(
        "task_instance",
        ["dag_id state", "dag_id run_id", "state", "dag_id task_id run_id state", "pool state"]
        + [f"{index} WHERE working_set IS TRUE" for index in current],
        **attempt,
        uuid="id" * three,
        region="region_id" * regions,
        flag="working_set" * regions,
        json="context_carrier" * three,
    )
    if regions:
        table(
            "dynamic_region",
            ["id", "dag_id run_id node_id"],
            region="id parent_region_id forked_from_region_id",
            text="dag_id run_id node_id",
            number="parent_region_index",
        )
    else:
        indexes = ["dag_id task_id run_id map_index try_number", "dag_id run_id" * three]
        table("task_instance_history", indexes, **attempt, uuid="task_instance_id" * three)
    table(
        "log",
        ["event", "dttm", "dag_id task_id run_id map_index try_number"],
        serial=True,
        text="event dag_id task_id run_id extra",
        time="dttm",
        number="map_index try_number",
        uuid="task_instance_id" * regions,
    )
    table("job", ["job_type latest_heartbeat"], True, text="job_type", time="latest_heartbeat")
    table("slot_pool", [], True, text="pool", number="slots", flag="include_deferred")
    table("import_error", [], serial=True)
    return schema


def grant_reading(server, database, tables):
    prefix = "" if server.scheme == "postgresql" else f"{database}."
    grants = [f"GRANT SELECT ON {prefix}{table} TO monitor" for table in tables]
    server.execute(*grants, database=database)


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


class Metadata:
    """A new database with those tables. Values for columns that this version lacks are dropped."""

    def __init__(self, server, version):
        self.server, self.version, self.name = server, version, server.create_database()
        self.tables = (schema := define_tables(version)).tables
        url = parse_url(Login(url=server.url(self.name)))
        self.engine = sa.create_engine(url, isolation_level="AUTOCOMMIT")
        schema.create_all(self.engine, checkfirst=False)
        grant_reading(server, self.name, self.tables)
        self.url = server.url(self.name, "monitor")

    def insert(self, table, **values):
        self._execute(self.tables[table].insert().values(self._fit(table, values)))

    def update(self, table, where, **values):
        tests = [self.tables[table].c[name] == value for name, value in where.items()]
        values = self._fit(table, {"updated_at": ago(0), **values})
        self._execute(self.tables[table].update().where(*tests).values(values))

    def add_dag(self, dag_id="etl", **values):
        flags = {"is_paused": False, "is_stale": False, "is_active": True, "is_draining": False}
        self.insert("dag", **{"dag_id": dag_id, "max_active_runs": 1, **flags, **values})

    def add_run(self, run_id="run", state="running", due=None, **values):
        due = due or ago(0)
        times = ("logical_date", "execution_date", "run_after", "data_interval_end", "queued_at")
        row = {"dag_id": "etl", "run_type": "scheduled", **dict.fromkeys(times, due)}
        row["start_date"] = None if state == "queued" else ago(0)
        self.insert("dag_run", **{**row, "run_id": run_id, "state": state, **values})

    def add_task(self, task_id, state, table="task_instance", map_index=-1, **values):
        row = {"dag_id": "etl", "run_id": "run", "task_id": task_id, "state": state}
        row |= {"try_number": 1, "max_tries": 0, "pool": "default", "pool_slots": 1}
        row |= {"map_index": map_index, "region_index": map_index, "region_id": uuid.UUID(int=0)}
        row |= {"id": uuid.uuid4(), "task_instance_id": uuid.uuid4(), "working_set": True}
        row |= {"updated_at": ago(0), "scheduled_dttm": ago(0)}
        self.insert(table, **{**row, **values})

    def add_earlier_try(self, task_id, state, **values):
        table = "task_instance" if self.version == "3.4" else "task_instance_history"
        self.add_task(task_id, state, table, working_set=None, **values)

    def _fit(self, table, values):
        return {name: value for name, value in values.items() if name in self.tables[table].c}

    def _execute(self, statement):
        with self.engine.connect() as connection:
            connection.execute(statement)
