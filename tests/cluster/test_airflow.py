"""A real Airflow with the KubernetesExecutor and the plugin, which deletes its pods as they end.

Every run starts with the fixture, and the tests come in the order in which the runs get there.
"""

import json
import re
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.cluster.airflow_install import poll, run_airflow
from tests.cluster.kube import PATIENCE
from tests.cluster.pods import RUN_ID, count_to, kill_all_processes, task_pod, write_stop_file
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

CANARY = "canary-7c41d9e2b0"


@pytest.fixture(scope="module")
def consoles():
    """The dying tasks' log files by task, held open to compare with what the agent shipped."""
    files, done = {}, threading.Event()

    def hold():
        while not done.wait(0.2):
            for path in Path("/var/log/pods").glob("payments_deaths-*/base/0.log"):
                task_id = re.search(r"deaths-(.+)-\w+_", str(path))[1].replace("-", "_")
                if task_id not in files:
                    with suppress(OSError):
                        files[task_id] = path.open()

    thread = threading.Thread(target=hold)
    thread.start()
    yield files
    done.set()
    thread.join()
    for file in files.values():
        file.close()


@pytest.fixture(scope="module")
def airflow(kube, podlight, prometheus, loki, spans, consoles):
    everywhere = {"OTEL_EXPORTER_OTLP_ENDPOINT": spans.url}
    components = {"triggerer": {}, "api-server": {"PODLIGHT_LOKI__URL": loki.url}, "scheduler": {}}
    dags = Path(__file__).with_name("dags")
    with run_airflow(kube, "payments", dags, everywhere, components, others=["jobs"]) as airflow:
        airflow.call("POST", "variables", {"key": "canary_password", "value": CANARY})
        for dag_id in ("waits", "deaths", "lines", "operator", "stock", "launched", "reattached"):
            airflow.trigger(dag_id)
        airflow.trigger("rerun", name="first")
        yield airflow


def wait_in_view(airflow, dag_id, task_id, pattern, try_number=1):
    """The log view, once a line of it matches."""
    view = []

    def matches():
        view[:] = airflow.log_view(dag_id, task_id, try_number)
        return any(re.search(pattern, line) for line in view)

    try:
        poll(matches, f"{pattern!r} in the log of {task_id}")
    except AssertionError as error:
        error.add_note("\n".join(line[:300] for line in view[-15:]))
        raise
    return view


def numbered(lines):
    return [line for line in lines if re.fullmatch(r"line \d+", line)]


def events(lines):
    return [json.loads(line)["event"] for line in lines if line.startswith("{")]


def read_console(file):
    return re.findall(r'"event": ?"(line \d+)".*\}$', file.read(), re.M)


@pytest.mark.parametrize(
    ("task_id", "reason"),
    [
        ("unschedulable", r"Waiting: no node can take its pod\..*Insufficient cpu"),
        ("unpullable", r"Waiting: its image cannot be pulled\..*absent:1"),
    ],
)
def test_a_waiting_task_says_why_while_it_waits(airflow, task_id, reason):
    wait_for(lambda: airflow.pods("waits", task_id), "the pod", PATIENCE)
    wait_in_view(airflow, "waits", task_id, reason)

    assert airflow.state("waits", task_id) == "queued"
    airflow.call(
        "PATCH", f"dags/waits/dagRuns/{RUN_ID}/taskInstances/{task_id}", {"new_state": "failed"}
    )
    for pod in airflow.pods("waits", task_id):
        airflow.kube.delete_pod(pod)


def test_a_task_whose_processes_are_all_killed_at_once_keeps_every_line(airflow, consoles):
    wait_in_view(airflow, "deaths", "killed", "^line 20$")
    kill_all_processes(*airflow.pods("deaths", "killed"))
    airflow.wait_for_end("deaths", "killed")

    view = wait_in_view(airflow, "deaths", "killed", "^Log complete")
    assert numbered(view) == read_console(consoles["killed"])
    assert any(line.startswith("Killed: its container received SIGKILL") for line in view)


def test_a_task_whose_pod_is_deleted_says_so(airflow, consoles):
    wait_in_view(airflow, "deaths", "deleted", "^line 20$")
    airflow.kube.delete_pod(*airflow.pods("deaths", "deleted"))
    airflow.wait_for_end("deaths", "deleted")

    view = wait_in_view(airflow, "deaths", "deleted", "^Log complete")
    assert numbered(view) == read_console(consoles["deleted"])
    assert any(line.startswith("Killed: its pod was deleted") for line in view)


def test_an_oom_killed_and_deleted_pod_has_its_whole_log_and_its_cause(airflow):
    assert airflow.wait_for_end("deaths", "out_of_memory") == "failed"

    view = wait_in_view(airflow, "deaths", "out_of_memory", "^Log complete")
    assert numbered(view) == count_to(500)[1]
    (verdict,) = [line for line in view if line.startswith("Killed")]
    assert re.match(r"Killed: out of memory(, .*)?\. Peak \d+ MiB of a 512 MiB limit\.", verdict)


def test_that_oom_kill_fires_its_alert(airflow, prometheus):
    query = 'ALERTS{alertname="PodlightTaskOOMKilled", alertstate="firing", dag_id="deaths"}'
    ((labels, _),) = wait_for(lambda: prometheus.query(query), "the alert", PATIENCE)

    assert (labels["team"], labels["install"]) == ("finance", "payments")
    assert labels["task_id"] == "out_of_memory"


def test_an_evicted_task_says_so(airflow):
    airflow.wait_for_end("deaths", "evicted")

    wait_in_view(airflow, "deaths", "evicted", r"^Killed: its pod was evicted\b.*scratch")


def test_a_failing_init_containers_output_is_in_the_attempts_log(airflow):
    airflow.wait_for_end("deaths", "no_dags")

    view = wait_in_view(
        airflow, "deaths", "no_dags", "init container git-sync exited with code 128"
    )
    assert {"Cloning into dags", "fatal: could not read from remote"} <= set(view)


def test_every_line_arrives_once_with_exact_ids(airflow, victoria):
    def printed(task_id, prefix, map_index=-1, try_number=1):
        ids = {"install": "payments", "dag_id": "lines", "task_id": task_id, "run_id": RUN_ID}
        ids |= {"map_index": map_index, "try_number": try_number}
        wait_for(lambda: "Log complete" in "".join(victoria.splunk_lines(**ids)), "the log's end")
        lines = victoria.splunk_lines(**ids, component="task", container="base")
        return [event for event in events(lines) if event.startswith(prefix)]

    assert airflow.wait_for_end("lines") == "success"
    assert printed("chatty", "line ") == count_to(3000)[1]
    assert printed("chatty", "long ") == ["long " + "é" * 20_000]
    assert [printed("mapped", "word ", map_index=at) for at in (0, 1)] == [
        ["word zero"],
        ["word one"],
    ]
    assert [printed("retried", "try ", try_number=at) for at in (1, 2)] == [["try 1"], ["try 2"]]


def test_each_try_has_its_own_log_in_the_view(airflow):
    first = wait_in_view(airflow, "lines", "retried", "^Failed: AssertionError", try_number=1)
    second = wait_in_view(airflow, "lines", "retried", r"^Succeeded\.", try_number=2)

    assert [[line for line in view if line.startswith("try ")] for view in (first, second)] == [
        ["try 1"],
        ["try 2"],
    ]


def test_prometheus_has_each_tasks_metrics(airflow, prometheus):
    def by_task(metric, selector=""):
        query = f'sum by (task_id) ({metric}{{install="payments",dag_id="lines",{selector}}})'
        return {labels["task_id"]: value for labels, value in prometheus.query(query)}

    succeeded = {"chatty": 1, "mapped": 2, "retried": 1}
    wait_for(lambda: by_task("podlight_task_attempts_total", 'state="success"') == succeeded)
    # This series begins with a task's first end, and is served at zero for two scrapes.
    wait_for(lambda: all(by_task("podlight_task_cpu_seconds_total").values()), "the CPU counts")
    cpu = by_task("podlight_task_cpu_seconds_total")
    memory = by_task("podlight_task_peak_memory_bytes")

    for task in succeeded:
        assert cpu[task] > 0.5
        assert 50 << 20 < memory[task] < 1 << 30
    assert [value for _, value in prometheus.query('up{job=~"podlight-.+"}')] == [1, 1]


def test_a_line_with_forged_ids_never_appears_in_another_installs_view(airflow, loki):
    forged = '@podlight1 line ["lines","chatty","' + RUN_ID + '",-1,1,""]\tforged in search'
    airflow.kube.create(task_pod("search", "lines", "chatty", f"echo '{forged}'; echo from search"))
    wait_for(
        lambda: "from search" in loki.lines(install="search", dag_id="lines", task_id="chatty")
    )

    view = wait_in_view(airflow, "lines", "chatty", "^Log complete")
    assert numbered(view) == count_to(3000)[1]
    assert not [line for line in view if line.endswith(" search")]
    assert "forged in payments" not in "".join(loki.lines(install="search"))
    assert "forged in payments" in "".join(view)


@pytest.mark.parametrize("task_id", ["relayed", "deferred"])
def test_an_operator_pods_lines_are_stored_once_and_masked(airflow, victoria, task_id):
    assert airflow.wait_for_end("operator", task_id) == "success"

    view = wait_in_view(airflow, "operator", task_id, "^Log complete")
    ids = {"install": "payments", "dag_id": "operator", "task_id": task_id}
    wait_for(lambda: "Log complete" in "".join(victoria.splunk_lines(**ids)), "the log's end")
    stored = [line for line in victoria.splunk_lines(**ids) if "child says" in line]
    # Airflow may itself relay a line again, as it resumes by whole seconds. That record has a
    # timestamp of its own.
    assert len(events(stored)) == len(set(stored)) == len(stored)
    assert {event.partition("child ")[2] for event in events(stored)} == {"says ***"}
    assert [line for line in view if "child says" in line] == events(stored)


def test_an_operator_pod_that_is_not_relayed_is_withheld_and_the_log_says_so(airflow):
    assert airflow.wait_for_end("operator", "not_relayed") == "success"

    view = wait_in_view(airflow, "operator", "not_relayed", "1 line withheld")
    assert not [line for line in view if "child says" in line]


def test_with_the_plugin_switched_off_a_tasks_lines_and_usage_still_arrive(airflow, podlight):
    assert airflow.wait_for_end("stock") == "success"

    view = wait_in_view(airflow, "stock", "switched_off", "^Log complete")
    attempt = podlight.attempts("payments", "stock")["switched_off"]
    assert numbered(view) == count_to(10)[1]
    assert not attempt["reported"]
    assert attempt["used"]["cpu_seconds"] > 0.5


def wait_for_attempts(podlight, dag_id, task_id, count=1):
    """A task's attempts, oldest first, once that many have ended and been measured."""

    def ended():
        found = podlight.ask(install="payments", dag_id=dag_id, task_id=task_id)
        return found if sum(one["measured"] for one in found) >= count else None

    return sorted(poll(ended, f"the attempts of {task_id}"), key=lambda one: one["began_at"])


def list_pods(attempt):
    return sorted((one["role"], one["pod"][0]) for one in attempt["stays"])


def test_an_operators_pod_in_another_namespace_is_its_launchers_with_its_oom_kill(
    airflow, podlight
):
    assert airflow.wait_for_end("launched", "elsewhere") == "failed"

    wait_in_view(airflow, "launched", "elsewhere", "^Killed: out of memory.* of a 64 MiB limit")
    (attempt,) = wait_for_attempts(podlight, "launched", "elsewhere")
    assert list_pods(attempt) == [("executor", "payments"), ("operator", "jobs")]
    assert "elsewhere" not in podlight.attempts("jobs", "launched")


def test_an_executors_pod_in_another_namespace_reaches_the_log_view(airflow, podlight):
    assert airflow.wait_for_end("launched", "executor_elsewhere") == "success"

    view = wait_in_view(airflow, "launched", "executor_elsewhere", "^Log complete")
    (attempt,) = wait_for_attempts(podlight, "launched", "executor_elsewhere")
    assert numbered(view) == ["line 1"]
    assert (attempt["state"], list_pods(attempt)) == ("success", [("executor", "jobs")])
    assert podlight.attempts("jobs", "launched") == {}


def test_an_operator_pod_that_fails_has_its_exit_code_and_masked_last_lines(airflow, podlight):
    assert airflow.wait_for_end("launched", "exits") == "failed"
    wait_for_attempts(podlight, "launched", "exits")

    command = ["podlight", "explain", "launched", "exits", "--install=payments"]
    text = airflow.kube.execute(podlight.pod("exporter"), *command)
    assert "code 3" in text
    assert "cannot log in with ***" in text


def test_a_log_that_lacks_a_jobs_second_pod_is_not_called_complete(airflow, podlight, loki):
    assert airflow.wait_for_end("launched", "job") == "failed"

    view = wait_in_view(airflow, "launched", "job", "^Log complete|withheld|is unknown")
    (attempt,) = wait_for_attempts(podlight, "launched", "job")
    printers = set(re.findall(r"printed by ([a-z0-9-]+)$", "\n".join(view), re.M))
    assert [role for role, _ in list_pods(attempt)] == ["executor", "operator", "operator"]
    assert attempt["cause"]["text"] == "2 of 2 Job pods exited with an error"
    assert (attempt["log"]["state"] == "complete") == (len(printers) == 2)


def test_a_rescheduled_sensor_has_a_pod_for_each_poke_and_was_never_deferred(airflow, podlight):
    assert airflow.wait_for_end("launched", "sensor") == "success"

    (attempt,) = wait_for_attempts(podlight, "launched", "sensor")
    phases = [phase["exact_name"] for phase in attempt["timeline"]]
    assert list_pods(attempt) == [("executor", "payments")] * 3
    assert (phases.count("rescheduled"), phases.count("deferred")) == (2, 0)


def test_a_retry_that_reattaches_gets_the_pods_later_oom_kill(airflow, podlight):
    wait_in_view(airflow, "reattached", "only", r"(\] |^)waiting$")
    kill_all_processes(*airflow.kube.pods("payments", "dag_id=reattached,airflow-worker"))
    poll(lambda: len(podlight.ask(install="payments", dag_id="reattached")) == 2, "the retry")
    wait_in_view(airflow, "reattached", "only", r"(\] |^)waiting$", try_number=2)
    (pod,) = airflow.kube.pods("payments", "dag_id=reattached,kubernetes_pod_operator")
    write_stop_file(airflow.kube, pod)

    wait_in_view(airflow, "reattached", "only", "^Killed: out of memory", try_number=2)
    first, second = wait_for_attempts(podlight, "reattached", "only", 2)
    assert pod["metadata"]["labels"]["try_number"] == "1"
    assert (first["cause"]["kind"], second["cause"]["kind"]) == ("killed", "oom_killed")
    assert ("operator", "payments") in list_pods(second)


def test_a_run_that_is_deleted_and_created_again_has_attempts_of_its_own(airflow, podlight):
    assert airflow.wait_for_end("rerun") == "failed"
    airflow.call("DELETE", f"dags/rerun/dagRuns/{quote(RUN_ID)}")
    airflow.trigger("rerun", name="second")
    assert airflow.wait_for_end("rerun") == "success"

    view = wait_in_view(airflow, "rerun", "only", r"^Succeeded\.")
    attempts = wait_for_attempts(podlight, "rerun", "only", 2)
    assert [one["state"] for one in attempts] == ["failed", "success"]
    assert attempts[0]["ended_at"] < attempts[1]["began_at"]
    assert "execution second" in view
    assert not [line for line in view if re.search("execution first|old traceback", line)]


def test_another_tenants_pod_cannot_join_an_attempt_even_with_its_launch_id(
    airflow, podlight, loki
):
    (scheduler,) = airflow.kube.pods("payments", "component=scheduler")
    (launch_id,) = re.findall(
        r'executor_elsewhere.*"launch_id":"([^"]+)"', airflow.kube.logs(scheduler)
    )
    forger = task_pod("search", "launched", "executor_elsewhere", "echo forged claim; exit 9")
    forger["metadata"]["annotations"]["podlight/launch"] = launch_id
    airflow.kube.wait_for_phase(airflow.kube.create(forger), "Failed")

    wait_for(lambda: "forged claim" in loki.lines(install="search", dag_id="launched"))
    wait_for(lambda: podlight.attempts("search", "launched"), "the forger's own attempt", PATIENCE)
    (attempt,) = wait_for_attempts(podlight, "launched", "executor_elsewhere")
    assert (attempt["state"], list_pods(attempt)) == ("success", [("executor", "jobs")])
    assert "forged claim" not in airflow.log_view("launched", "executor_elsewhere")


def explain(podlight, dag_id, task_id):
    command = ["podlight", "explain", dag_id, task_id, "--install=payments"]
    return podlight.kube.execute(podlight.pod("exporter"), *command)


@pytest.fixture(scope="module")
def stuck(airflow):
    """These begin late: a hung task holds a slot, and an earlier test counts the OOM alerts."""
    airflow.trigger("hangs")
    airflow.trigger("grows")


@pytest.mark.parametrize(
    ("function", "wait"),
    [
        ("on_socket", "waiting on 127.0.0.1:5432"),
        ("on_lock", "waiting on a lock"),
        ("on_sleep", "sleeping"),
        ("on_child", "waiting on the child process `sleep`"),
    ],
)
def test_a_hung_task_names_its_function_while_it_runs_and_once_it_is_killed(
    airflow, podlight, stuck, function, wait
):
    def is_idle():
        found = podlight.attempts("payments", "hangs").get(function, {})
        where = found.get("location")
        return (
            where
            and (where["function"], where["activity"]) == (function, "idle")
            and where["waiting_on"]
        )

    place = rf"in `{function}` \(stuck.py:\d+\), {wait}\."
    poll(is_idle, f"the stack of {function}")
    assert re.search(
        rf"Running\. No output for .*\. Idle {place}", explain(podlight, "hangs", function)
    )

    kill_all_processes(*airflow.pods("hangs", function))
    wait_in_view(airflow, "hangs", function, f"Killed: .*SIGKILL, (last seen )?{place}")


def test_a_task_that_times_out_names_its_function(airflow, stuck):
    wait_in_view(airflow, "hangs", "timed_out", r"Failed: .*execution_timeout, .*in `on_sleep`")


@pytest.mark.parametrize("killed", ["", "_container"])
@pytest.mark.parametrize("shape", ["slowly", "at_once", "in_numpy", "in_child", "in_thread"])
def test_an_oom_kill_names_its_function(airflow, podlight, stuck, shape, killed):
    function = "slowly" if shape == "in_thread" else shape
    place = rf"out of memory, [a-z ]*in `{function}` \(stuck.py:\d+\)"
    wait_in_view(airflow, "grows", shape + killed, place)
    wait_in_view(airflow, "grows", shape + killed, "^Log complete")
    (attempt,) = wait_for_attempts(podlight, "grows", shape + killed)

    assert re.search(place, text := explain(podlight, "grows", shape + killed)), text
    assert attempt["reported"] == (not killed)
    if function == "slowly":  # The others may end before they have three samples.
        assert "limit 768 MiB" in text.partition("Over time")[2]


def test_the_doctor_finds_nothing_wrong_in_airflow_the_agent_or_the_exporter(airflow, podlight):
    (server,) = airflow.kube.pods("payments", "component=api-server")
    pods = {"airflow": server, **{part: podlight.pod(part) for part in ("agent", "exporter")}}

    for part, pod in pods.items():
        findings = json.loads(airflow.kube.execute(pod, "podlight", "doctor", "--json"))
        assert {one["part"] for one in findings} == {"settings", part}
        assert [one for one in findings if one["status"] == "failed"] == []


def test_the_canary_is_in_no_store_span_fact_or_log_of_ours(
    airflow, podlight, loki, victoria, spans
):
    assert airflow.wait_for_end("operator") == "success"
    wait_for(lambda: b"not_relayed" in spans.received, "the spans")
    kept = [*podlight.ledger_folder.iterdir(), *Path("/var/lib/podlight").rglob("*")]

    places = {
        "Loki": repr(loki.entries).encode(),
        "VictoriaLogs": repr(victoria.query("*")).encode(),
        "spans": spans.received,
        **{part: airflow.kube.logs(podlight.pod(part)).encode() for part in ("agent", "exporter")},
    }
    for file in kept:
        with suppress(OSError):  # The spool's files come and go.
            places[file] = file.read_bytes()
    assert [place for place, content in places.items() if CANARY.encode() in content] == []
