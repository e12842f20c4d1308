"""A few attempts, with a real agent, exporter, PostgreSQL and PgBouncer under a Prometheus."""

import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from podlight.config.settings import Settings
from podlight.ledger.task_runs import TaskName, TaskRun, save_task_runs
from podlight.ledger.writer import open_ledger
from podlight.model.connection_tag import format_tag
from podlight.model.facts.scheduler import Scheduled
from podlight_dashboards.export import GENERATED, RULES
from tests.exporter.databases.airflow_tables import Metadata, ago
from tests.servers.databases import run_pgbouncer, run_postgres
from tests.servers.glue import REGION, Glue
from tests.servers.loki import Loki
from tests.servers.prometheus import prometheus
from tests.support.exporter import run_exporter
from tests.support.facts import MIB, PodFacts, make_attempt
from tests.support.node import SCHEDULER, Node
from tests.support.runs import make_graph
from tests.support.waiting import wait_for

CLUSTER = "prod"
RELABELINGS = {
    "agent": [
        {"action": "replace", "target_label": "job", "replacement": "podlight-agent"},
        {"action": "replace", "target_label": "cluster", "replacement": CLUSTER},
        {
            "action": "replace",
            "target_label": "node",
            "source_labels": ["__meta_kubernetes_pod_node_name"],
        },
    ],
    "exporter": [
        {"action": "replace", "target_label": "job", "replacement": "podlight-exporter"},
        {"action": "replace", "target_label": "cluster", "replacement": CLUSTER},
        {"action": "replace", "target_label": "instance", "replacement": "podlight.podlight"},
        {"action": "labeldrop", "regex": "pod|container"},
    ],
}
"""Those of the chart's PodMonitors. `test_chart.py` holds them to that."""
LEAKY = make_attempt("leaky")


class Deployment(NamedTuple):
    prometheus: object
    attempts: list
    """The ledger's."""
    start: float
    end: float


def _scrape(part, url):
    labels = {"namespace": "podlight", "pod": part, "container": part}
    labels["__meta_kubernetes_pod_node_name"] = "node-1"
    return {
        "job_name": part,
        "honor_labels": True,
        "static_configs": [{"targets": [url.removeprefix("http://")], "labels": labels}],
        "relabel_configs": RELABELINGS[part],
    }


def _make_pod_facts(task, run="r1", try_number=1, install="pay", age=60):
    facts = PodFacts(make_attempt(task, run, try_number), install=install, start=time.time() - age)
    facts.pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1"
    return facts


def _run(facts, state="success", took=13):
    """It is due, scheduled, queued and run."""
    at = facts.start
    waits = {
        "run_after": at - 9,
        "run_started_at": at - 6,
        "scheduled_at": at - 4,
        "queued_at": at - 1,
    }
    facts.say(0, Scheduled(state="queued", **waits))
    facts.up().started().ended(7 + took, state).exited(8 + took)
    facts.used(9 + took, periods=100, throttled_periods=30, peak_connections=2)
    return facts.shipped(9 + took).deleted(10 + took)


def _list_ended():
    scheduler = PodFacts(role="worker", install="pay", start=time.time() - 2000)
    scheduler.pod["metadata"]["labels"] = SCHEDULER
    (graph,) = make_graph({"group.load": ""})
    return [
        _run(_make_pod_facts("group.load", "r1", age=200), "failed", 10),
        _run(_make_pod_facts("group.load", "r1", 2, age=150), took=20),
        _run(_make_pod_facts("group.load", "r2", age=100), took=30),
        _run(_make_pod_facts("group_load"), took=5),
        _make_pod_facts("hungry").out_of_memory(),
        _run(_make_pod_facts("group.load", install="search"), "failed").say(8, graph),
        scheduler.up().exited(1000).deleted(1005),
    ]


def _list_open():
    running = _make_pod_facts("leaky").up().started()
    running.used(30, final=False, cores=0.5, memory_bytes=100 * MIB, connections=3)
    again = _make_pod_facts("group_load", "r2").up().started()
    return [running, again, _make_pod_facts("huge").created().condition(0, "PodScheduled", "False")]


def _fill_metadata(metadata):
    metadata.add_dag("late", next_dagrun=ago(1000), next_dagrun_create_after=ago(1000))
    metadata.add_run(
        "old", "success", ago(4600), dag_id="late", start_date=ago(4500), end_date=ago(4400)
    )
    metadata.insert("job", job_type="SchedulerJob", latest_heartbeat=ago(0))
    metadata.insert("slot_pool", pool="default", slots=8, include_deferred=False)
    metadata.insert("import_error")


def _store_quick_runs(state_dir):
    """Give `group.load` a baseline of two seconds."""
    task, ends = (
        TaskName("pay", "etl", "group.load"),
        [int(time.time()) - 600 * n for n in range(1, 6)],
    )
    runs = [TaskRun(f"old{at}", at, at, at, 1, 2, 2, None, None, False, None, None) for at in ends]
    with open_ledger(Settings(state_dir=str(state_dir))) as ledger, ledger.write() as transaction:
        save_task_runs(transaction.connection, [(task, run) for run in runs])


@contextmanager
def run_deployment(folder):
    with ExitStack() as stack:
        enter = stack.enter_context
        postgres = enter(run_postgres())
        postgres.execute("CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats")
        pooler = enter(run_pgbouncer(postgres))
        _fill_metadata(metadata := Metadata(postgres, "3.1"))
        stack.callback(metadata.engine.dispose)
        for _ in range(3):
            enter(pooler.connect("postgres", application_name=format_tag(LEAKY)))
        loki, node = enter(Loki()), enter(Node(folder / "node"))
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        node.api.put({"kind": "Node", "metadata": {"name": "node-1", "uid": "1"}, "status": ready})

        database = {
            "url": metadata.url,
            "poolers": [{"url": pooler.url(user="monitor")}],
            "interval_seconds": 0.5,
        }
        pay = {"team": "finance", "airflow_url": "https://airflow", "metadata_database": database}
        splunk = {"url": loki.url, "token": "t", "web_url": "https://splunk"}
        common = {"cluster": CLUSTER, "loki": {"url": loki.url, "grafana_datasource": "Pay"}}
        _store_quick_runs(folder / "exporter" / "state")
        deadlines = [{"install": "search", "dag": "etl", "within": age} for age in ("1s", "1h")]
        glue = enter(Glue())
        account = {"region": REGION, "install": "pay", "poll_seconds": 1}
        exporter = enter(
            run_exporter(
                folder / "exporter",
                exporter={"scrape_seconds": 1.5},
                prefix=("env", f"AWS_ENDPOINT_URL={glue.url}"),
                glue={"main": account},
                kubernetes={"url": node.api.url},
                tracker={"deadlines": deadlines},
                installs={"pay": pay, "search": {"splunk": splunk}},
                **common,
            )
        )
        (empty := folder / "empty").mkdir()
        sampling = {"cgroup_dir": str(empty), "proc_dir": str(empty)}
        agent = node.start(agent={"exporter_url": exporter.url, "sampling": sampling}, **common)
        server = enter(
            prometheus(
                folder / "prometheus",
                scrape_configs=[_scrape("agent", agent.url), _scrape("exporter", exporter.url)],
                rule_files=[str(_shorten_rule_interval(folder))],
            )
        )

        def see(query):
            return wait_for(lambda: server.query(query), query)

        start = time.time()
        see("count(up == 1) == 2")
        for state in ("SUCCEEDED", "FAILED", "RUNNING"):
            glue.add_run("sales", state, seconds=900)
        still_open = _list_open()
        for facts in still_open:
            node.api.put(facts.pod)
        assert (
            exporter.send([fact for one in _list_ended() + still_open for fact in one.facts]) == 204
        )
        printing = node.task("talk", "pay")
        printing.print("first")
        operator = node.pod(
            "child", {"kubernetes_pod_operator": "True"}, "pay", notes=LEAKY.fields()
        )
        operator.print("unmasked")
        see("podlight_runs_total == 1")
        see("sum(podlight_glue_runs_total) == 2")
        see("sum(podlight_attempts_total) == 6 and sum(podlight_task_attempts_total) == 6")

        # Components are costed as the exporter starts, and every figure must survive that.
        exporter.stop()
        exporter.start()
        printing.print("second")
        operator.print("unmasked")
        end = wait_for(lambda: _find_end(server), "every figure")
        yield Deployment(server, exporter.attempts(), start, end)


def _find_end(server):
    """A moment at which all is there. It is far enough back that no scrape can change it."""
    end = time.time() - 2
    signs = (
        "count(up == 1) == 2",
        "podlight_component_cost_total > 0",
        "podlight_glue_job_recent_cost > 0",
        "podlight_dag_schedule_delay_seconds",
        "podlight_runs_total > 0",
        "podlight_error_groups > 0",
        "podlight_task_slow_attempts_total > 0",
        "podlight_deadlines_at_risk > 0",
        "podlight_deadlines_total > 0",
        'podlight_database_held_connections{task_id="leaky"}',
        'ALERTS{alertname="PodlightTaskOOMKilled"}',
    )
    return end if server.query(" and on () ".join(signs), time=end) else None


def _shorten_rule_interval(folder):
    (file := folder / RULES).write_text(
        (GENERATED / RULES).read_text().replace("interval: 60s", "interval: 1s")
    )
    return file
