"""The facts of a small team's month: a late run, a kill, a shared error, a wait and a stall."""

import random

from podlight.model.facts.curves import UsageCurves
from podlight.model.facts.glue import GlueRunFollowed
from podlight.model.facts.stacks import (
    FunctionTime,
    Profiled,
    StackFrame,
    StackSampled,
    ThreadStack,
)
from tests.support.facts import MIB, PodFacts, make_attempt
from tests.support.runs import RunFacts, make_graph
from tests.support.spark import run_spark

DAY = 86400
GRAPH = {
    "extract": "",
    "load": "extract",
    "audit": "extract",
    "publish": "load audit",
}
LATEST = "manual__2027-01-02T12:00:00+00:00"
MARKUP = '<img src=x onerror="document.title=1"></script>'
SECRET = "payroll"
"""The DAG that the limited user may not read. Its names and its error all hold this word."""
_ORDERS = {"owner": "ann", "run_type": "scheduled", "tags": ("deadline=2h",)}
_FRAMES = (StackFrame("load_all", "etl.py", 88, True), StackFrame("load", "etl.py", 61, True))


def run_orders(start, run_id, slow=False, dice=random):
    """One run of `orders`. In a *slow* one `load` is killed once, and then takes far longer."""
    run = RunFacts(GRAPH, run_id, start, "orders", run_after=start, **_ORDERS)
    code = {"dag_hash": "9c41e7" if slow else "5b02aa"}
    at = run.task("extract", 2, 240 * dice.uniform(0.9, 1.1), node=20, **code)
    audited = run.task("audit", at + 1, 200 * dice.uniform(0.9, 1.1), node=15, **code)
    if slow:
        at = kill_load(run, at + 1, code) + 120
    seconds = 1500 if slow else 480 * dice.uniform(0.9, 1.1)
    tries = {"try_number": 2} if slow else {}
    at = run.task("load", at + 1, seconds, node=18, **tries, **code)
    run.task("publish", max(at, audited) + 1, 90, node=360 if slow else 12, **code)
    return run


def kill_load(run, at, code):
    """Add a first try of `load` that runs out of memory, and return when it ends."""
    pod = PodFacts(make_attempt("load", run.run, dag="orders"), start=run.start + at)
    context = run.context | {"max_tries": 1, "operator": "PythonOperator", "queue": "default"}
    pod.created(0).placed(14).running(31).started(36, 40, **context, **code)
    own = {"started_at": pod.start + 36, "sampled_at": pod.start + 279}
    functions = (
        FunctionTime(
            "load_all", "etl.py", 88, 130, 90, 330 * MIB, "pandas.read_parquet", ("load",)
        ),
        FunctionTime("list_files", "etl.py", 40, 70, 2, 0, "boto3.list_objects", ("load",)),
        FunctionTime("check_schema", "etl.py", 52, 39, 38, 0, "", ("load",)),
    )
    pod.say(279, Profiled(**own, seconds=239, cpu_seconds=130, functions=functions))
    thread = ThreadStack(_FRAMES, "pandas.read_parquet", main=True)
    grew = {"memory_bytes": 505 * MIB, "grew_from_bytes": 180 * MIB, "grew_seconds": 96}
    pod.say(279, StackSampled(**own, reason="memory", threads=(thread,), activity="busy", **grew))
    curves = UsageCurves(
        started_at=pod.start + 31,
        seconds=248,
        step_seconds=8,
        memory_mib=tuple(min(150 + step + max(step - 18, 0) * 26, 512) for step in range(32)),
        millicores=tuple(40 if 1 < step < 10 else 620 + step * 37 % 240 for step in range(32)),
    )
    used = {"peak_kernel_bytes": 512 * MIB, "oom_kills": 1, "cpu_seconds": 134.0, "curves": curves}
    pod.exited(280, 137, "OOMKilled").used(281, **used).shipped(281).deleted(283)
    run.facts += pod.facts
    return at + 280


def fail(start, dag, task, message, error_type="OperationalError"):
    run = RunFacts({task: ""}, "failing", start, dag, owner="bob")
    run.task(task, 1, 30, "failed", error_type=error_type, error=message)
    return run


def wait_for_node(start, dag, task, run_id):
    pod = PodFacts(make_attempt(task, run_id, dag=dag), start=start)
    why = "0/12 nodes are available: 12 Insufficient memory."
    return pod.created(0).condition(1, "PodScheduled", "False", reason="Unschedulable", message=why)


def stall(start, now):
    """`orders.extract`, silent and idle since it started."""
    pod = PodFacts(make_attempt("extract", "stalled", dag="orders"), start=start)
    pod.up().started(run_started_at=start, run_after=start, **_ORDERS).say(8, make_graph(GRAPH)[0])
    stack = StackSampled(
        started_at=start + 7,
        sampled_at=now - 20,
        reason="silent",
        threads=(ThreadStack((StackFrame("fetch_orders", "orders.py", 41, True),), main=True),),
        activity="idle",
        waiting_on="socket",
        address="10.2.3.4:5432",
        silent_since=start + 10,
        idle_since=start + 10,
    )
    return pod.say(now - start - 20, stack)


def launch_jobs(start):
    """A run of `lake`: a task that follows a Glue run, and then Spark, which loses executors."""
    run = RunFacts({"convert": "", "aggregate": "convert"}, "jobs", start, "lake", owner="bob")
    at = run.task("convert", 1, 900, says=[GlueRunFollowed(job="to_parquet", run_id="jr_1")])
    launcher = PodFacts(make_attempt("aggregate", "jobs", dag="lake"), start=start + at + 1)
    for pod in run_spark(launcher, executors=20, killed=3):
        run.facts += pod.facts
    return run


def list_month(now, days=24):
    """Return sources of facts, oldest first."""
    dice, refused = random.Random(4), "connection to server at {} failed: Connection refused"
    return [
        *(run_orders(now - day * DAY, f"day-{day}", dice=dice) for day in range(days, 0, -1)),
        run_orders(now - 3 * 3600, LATEST, slow=True, dice=dice),
        fail(now - 7300, SECRET, f"{SECRET}_export", refused.format("10.0.0.7")),
        fail(now - 7200, "reports", "render", refused.format("10.0.0.8")),
        fail(now - 7100, SECRET, f"{SECRET}_check", f"no {SECRET} file", "KeyError"),
        stall(now - 7000, now),
        wait_for_node(now - 900, "reports", "compact", "waiting"),
        wait_for_node(now - 800, SECRET, f"{SECRET}_wait", "waiting"),
    ]
