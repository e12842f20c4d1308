"""A metadata database with a long past and a busy present, and a count of the rows read in it."""

from contextlib import contextmanager

from podlight.config.databases import Login
from podlight.exporter.sources.databases.session import Session
from tests.exporter.databases.airflow_tables import Metadata

TASKS_PER_RUN = 20


class LargeMetadata(Metadata):
    """The newest *running* runs have ten tasks running and ten queued. The rest have succeeded."""

    def __init__(self, server, version, tasks, dags, running):
        super().__init__(server, version)
        self._postgres = server.scheme == "postgresql"
        self._runs, self._dags, self._running, self._turn = tasks // TASKS_PER_RUN, dags, running, 0
        flags = {"is_paused": "false", "is_stale": "false", "is_active": "true"}
        self._fill("dag", dags, dag_id="concat('dag', n)", **flags)
        times = ("logical_date", "execution_date", "run_after", "data_interval_end", "queued_at")
        self._fill(
            "dag_run",
            self._runs,
            **self._name_run("n"),
            **dict.fromkeys((*times, "start_date"), self._past(f"{self._runs} - n")),
            state=f"CASE WHEN n < {self._runs - running} THEN 'success' ELSE 'running' END",
            end_date=f"CASE WHEN n < {self._runs - running} THEN {self._past('9')} END",
            run_type="'scheduled'",
        )
        over = f"n < {tasks - running * TASKS_PER_RUN}"
        task = {
            **self._name_run(f"floor(n / {TASKS_PER_RUN})"),
            "task_id": f"concat('task', mod(n, {TASKS_PER_RUN}))",
            "map_index": "-1",
            "try_number": "1",
        }
        new_id = "gen_random_uuid()" if self._postgres else "uuid()"
        nowhere = f"'{'0' * 32}'" if self._postgres else f"unhex('{'0' * 32}')"
        row = {
            **task,
            **dict.fromkeys(("scheduled_dttm", "queued_dttm", "start_date"), self._past("99")),
            "updated_at": self._past("99"),
            "pool": "'default'",
            "pool_slots": "1",
            "id": new_id,
            "task_instance_id": new_id,
            "working_set": "true",
            "region_id": nowhere,
            "region_index": "-1",
        }
        state = (
            f"CASE WHEN {over} THEN 'success' WHEN mod(n, 2) = 0 THEN 'running' ELSE 'queued' END"
        )
        self._fill("task_instance", tasks, **row, state=state)
        if "task_instance_history" in self.tables:
            self._fill("task_instance_history", tasks // 5, **row, state="'failed'")
        self._fill("log", tasks, **task, event="'success'")
        self._fill("job", tasks // 5, job_type="'LocalTaskJob'", latest_heartbeat=self._past("n"))
        self._run(*(f"ANALYZE {'' if self._postgres else 'TABLE'} {one}" for one in self.tables))

    def advance(self):
        """In each running run one task ends, and those that are running send a heartbeat."""
        first = self._runs - self._running
        now, state = "CURRENT_TIMESTAMP(6)", "failed" if self._turn % 5 == 4 else "success"
        self._run(
            f"UPDATE task_instance SET state = '{state}', end_date = {now}, updated_at = {now} "
            f"WHERE state IN ('queued', 'running') AND task_id = 'task{self._turn}'",
            f"UPDATE task_instance SET updated_at = {now} WHERE state = 'running'",
        )
        self._fill("log", self._running, **self._name_run(f"(n + {first})"), event=f"'{state}'")
        self._turn += 1

    def _name_run(self, number):
        return {
            "dag_id": f"concat('dag', mod({number}{'::int' * self._postgres}, {self._dags}))",
            "run_id": f"concat('run', {number})",
        }

    def _past(self, minutes):
        span = (
            f"({minutes}) * interval '1 minute'"
            if self._postgres
            else f"INTERVAL ({minutes}) MINUTE"
        )
        return f"now() - {span}"

    def _fill(self, table, count, **columns):
        columns = self._fit(table, columns)
        numbers = f"(SELECT cast(seq AS signed) AS n FROM seq_0_to_{count - 1}) AS numbers"
        if self._postgres:
            numbers = f"generate_series(0, {count - 1}) AS n"
        values = ", ".join(columns.values())
        self._run(f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {numbers}")

    def _run(self, *statements):
        self.server.execute(*statements, database=self.name)


class CountingSession(Session):
    """`rows_read` is how many table rows and index entries the server went through last time."""

    def __init__(self, url):
        super().__init__(Login(url=url), 120)

    @contextmanager
    def reading(self):
        with super().reading():
            before = self._count()
            yield
            self.rows_read = self._count() - before

    def _count(self):
        if self.is_postgres:
            sql = (
                "SELECT pg_stat_get_xact_tuples_returned(oid) AS value FROM pg_class "
                "WHERE relnamespace = 'public'::regnamespace"
            )
        else:
            sql = "SHOW SESSION STATUS LIKE 'Handler_read%'"
        return sum(int(row["value"]) for row in self.query(sql))
