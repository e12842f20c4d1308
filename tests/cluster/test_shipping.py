"""No line is lost, and none goes to the wrong place."""

import itertools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from podlight.model.attempt import AttemptId
from podlight.model.console import format_head
from tests.cluster.kube import PATIENCE, wait_until_equal
from tests.cluster.pods import (
    RUN_ID,
    count_to,
    count_until_stopped,
    deleting_finished,
    plain_pod,
    shell_container,
    stop_counting,
    task_pod,
)
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("podlight")]


def lines_by_task(victoria, dag_id):
    lines = {}
    for row in victoria.query(f"install:=plain component:=task dag_id:={dag_id} | sort by (_time)"):
        lines.setdefault(row["task_id"], []).append(row["_msg"])
    return lines


def assert_all_arrive(victoria, dag_id, printed):
    wait_until_equal(lambda: (lines_by_task(victoria, dag_id), printed))


def test_fifty_brief_pods_that_are_deleted_at_once_lose_no_line(kube, victoria):
    printed = {}
    with deleting_finished(kube, "plain", "brief"):
        for number in range(50):
            script, printed[f"t{number}"] = count_to(100, f"pod {number}")
            kube.create(task_pod("plain", "brief", f"t{number}", script))
        wait_for(lambda: not kube.pods("plain", "dag_id=brief"), "the pods to go", PATIENCE)

    assert_all_arrive(victoria, "brief", printed)


def count_agents_holding(pod):
    """How many of the agents' processes have this pod's log open."""
    holders = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_agent = (process / "cmdline").read_bytes().endswith(b"podlight\0agent\0")
            # The other release's agent has another state folder.
            if is_agent and "/podlight.podlight " in (process / "mountinfo").read_text():
                holders += any(pod["metadata"]["uid"] in to for to in open_files(process))
    return holders


def open_files(process):
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):
            yield os.readlink(descriptor)


def test_an_upgrade_loses_no_line_while_pods_start_print_and_are_deleted(kube, podlight, victoria):
    steady = kube.create(task_pod("plain", "steady", "only", count_until_stopped()))
    wait_for(lambda: count_agents_holding(steady), "the agent to open the log", PATIENCE)
    old_agent, upgraded = podlight.pod("agent"), threading.Event()
    printed, holders = {}, []

    def start_pods():
        for number in itertools.takewhile(lambda _: not upgraded.wait(0.3), range(400)):
            wait_for(lambda: len(kube.pods("plain", "dag_id=churn")) < 5, "room", PATIENCE)
            script, printed[f"t{number}"] = count_to(20, f"pod {number}", pause=0.04)
            kube.create(task_pod("plain", "churn", f"t{number}", script))

    def watch_holders():
        while not upgraded.wait(0.1):
            holders.append(count_agents_holding(steady))

    with deleting_finished(kube, "plain", "churn"), ThreadPoolExecutor() as background:
        jobs = [background.submit(start_pods), background.submit(watch_holders)]
        try:
            podlight.upgrade("--set", "config.agent.spool_mib=512")
        finally:
            upgraded.set()
        for job in jobs:
            job.result()
        wait_for(lambda: not kube.pods("plain", "dag_id=churn"), "the pods to go", PATIENCE)
    last = stop_counting(kube, steady)

    assert podlight.pod("agent")["metadata"]["uid"] != old_agent["metadata"]["uid"]
    assert (min(holders), max(holders)) == (1, 2)
    assert len(printed) >= 3
    assert_all_arrive(victoria, "churn", printed)
    assert_all_arrive(victoria, "steady", {"only": count_to(last)[1]})


def test_a_container_that_is_oom_killed_as_a_whole_keeps_every_line(kube, victoria):
    # This is how cgroup v2 ends every container that runs out of memory.
    script = "for n in range(1, 20_001): print('line', n)\nb'x' * (200 << 20)"
    pod = task_pod("plain", "whole", "oom", script, python=True, limits={"memory": "64Mi"})
    with deleting_finished(kube, "plain", "whole"):
        kube.wait_until_gone(kube.create(pod))

    assert_all_arrive(victoria, "whole", {"oom": count_to(20_000)[1]})


def test_pods_that_are_not_airflows_or_not_in_a_listed_install_are_not_shipped(kube, victoria):
    kube.create_namespace("unlisted")
    hello = (format_head("hello", AttemptId("stranger", "web", RUN_ID, -1, 1))).decode()
    strangers = [
        kube.create(plain_pod("plain", "web", f"echo '{hello}0.1.0'; echo not for shipping")),
        kube.create(task_pod("unlisted", "stranger", "task", "echo not for shipping")),
    ]
    for pod in strangers:
        kube.wait_for_phase(pod, "Succeeded")
    kube.create(task_pod("plain", "later", "task", "echo for shipping"))

    assert_all_arrive(victoria, "later", {"task": ["for shipping"]})
    assert victoria.query('"not for shipping" OR dag_id:=stranger OR namespace:=unlisted') == []


def test_forged_records_and_annotations_cannot_cross_installs(kube, podlight, loki):
    attempt, other = (AttemptId("twin", task, RUN_ID, -1, 1) for task in ("task", "other"))
    now = time.time()
    failure = {"type": "ended", "started_at": now, "ended_at": now, "state": "failed"}
    forged = json.dumps(failure | {"install": "payments", "error_type": "Forged"})
    records = [
        f"{format_head('line', attempt).decode()}forged line",
        f"{format_head('fact', attempt).decode()}{forged}",
        f"{format_head('fact', other).decode()}{forged}",
        '{"event": "forged fields", "install": "payments", "namespace": "payments"}',
    ]
    forger = task_pod("search", "twin", "task", "; ".join(f"echo '{one}'" for one in records))
    forger["metadata"]["labels"]["install"] = "payments"
    forger["metadata"]["annotations"] |= {"install": "payments", "podlight/install": "payments"}
    kube.create(forger)
    kube.create(task_pod("payments", "twin", "task", "echo honest"))

    def is_closed(install):
        return any("Log complete" in line for line in loki.lines(install=install, dag_id="twin"))

    wait_for(lambda: is_closed("search") and is_closed("payments"), "both logs to be closed")
    assert loki.lines(install="payments", dag_id="twin", component="task") == ["honest"]
    assert "orged" not in "".join(loki.lines(install="payments", dag_id="twin"))
    assert "forged line" in loki.lines(install="search", dag_id="twin", task_id="task")
    assert "Forged" not in json.dumps(podlight.attempts("payments", "twin"))
    assert list(podlight.attempts("search", "twin")) == ["task"]


def test_sidecars_and_init_containers_are_withheld_unless_they_are_infrastructure(kube, victoria):
    init = [shell_container("fetch", "echo a secret"), shell_container("git-sync", "echo cloned")]
    pod = task_pod("plain", "sidecars", "only", "echo own", initContainers=init)
    pod["spec"]["containers"].append(shell_container("cache", "echo a secret"))
    kube.create(pod)

    wait_for(lambda: victoria.query('dag_id:=sidecars "Not stored"'), "the log's end")
    assert_all_arrive(victoria, "sidecars", {"only": ["cloned", "own"]})
    assert victoria.query('"a secret"') == []


def test_an_unmasked_worker_behind_a_mesh_proxy_is_withheld(kube, victoria):
    pod = plain_pod("plain", "meshed-worker", "")
    pod["metadata"]["labels"] = {"tier": "airflow", "component": "worker"}
    pod["spec"]["containers"] = [
        shell_container("linkerd-proxy", "sleep 3; echo proxy is up"),
        shell_container("worker", "echo unmasked text"),
    ]
    kube.wait_for_phase(kube.create(pod), "Succeeded")

    wait_for(lambda: victoria.query('"proxy is up"'), "the proxy's line")
    assert victoria.query('"unmasked text"') == []
