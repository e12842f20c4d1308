"""A real `podlight exporter`, and the commands that ask it."""

import json
import selectors
import socket
import sqlite3
import time
from contextlib import ExitStack, closing

import psutil
import psycopg
import pytest
from msgspec.structs import replace

from podlight.exporter.api.routes import MAX_WAITING_REQUESTS
from tests.servers.loki import Loki
from tests.servers.prometheus import prometheus, promtool
from tests.servers.splunk import Splunk
from tests.support.exporter import run_command, run_exporter
from tests.support.facts import PodFacts, encode_facts, make_attempt
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("exporter")


def recent(task, install="pay", **ids):
    return PodFacts(make_attempt(task, **ids), install=install, start=int(time.time()) - 30)


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exporter")
    (folder / "tokens").mkdir()
    (folder / "tokens/pay").write_text("for-pay")
    (folder / "agent").write_text("for-agents")
    tokens = {
        "token": "for-all",
        "install_tokens_dir": str(folder / "tokens"),
        "agent_token_file": str(folder / "agent"),
    }
    with Loki() as loki, Splunk() as splunk:
        installs = {
            "pay": {"loki": {"url": loki.url}},
            "ads": {"splunk": {"url": splunk.url, "token": splunk.token}},
        }
        with run_exporter(
            folder, exporter=tokens, installs=installs, only_installs=list(installs)
        ) as exporter:
            exporter.loki, exporter.splunk = loki, splunk
            pods = [recent("big").out_of_memory(), recent("fine", "ads").whole()]
            pods.append(recent("stray", "unlisted").whole())
            assert exporter.send([f for one in pods for f in one.facts], "for-agents") == 204
            yield exporter


def from_laptop(exporter, token, *arguments):
    env = {"PODLIGHT_EXPORTER__URL": exporter.url, "PODLIGHT_EXPORTER__TOKEN": token}
    return run_command(*arguments, env=env)


def test_closing_lines_reach_each_installs_own_store(exporter):
    wait_for(lambda: exporter.loki.entries and exporter.splunk.entries, "the lines")
    ids = {"component": "exporter", "dag_id": "etl", "run_id": "r1", "try_number": "1"}
    line = json.loads(exporter.loki.lines(install="pay", task_id="big", **ids)[0])
    assert (line["level"], line["logger"], line["cause"]) == ("error", "podlight", "oom_killed")
    assert "Succeeded." in exporter.splunk.lines(install="ads", task_id="fine", **ids)[0]


@pytest.mark.parametrize("token", [None, "wrong", "for-all", "for-pay"])
def test_only_agents_send_facts(exporter, token):
    assert exporter.send(recent("forged").whole().facts, token) == 401
    assert exporter.attempts("for-all", task_id="forged") == []


@pytest.mark.parametrize("token", [None, "wrong", "for-agents"])
def test_the_api_needs_its_own_token(exporter, token):
    assert exporter.request("GET", "/v1/attempts", token).status == 401


def test_an_installs_token_shows_that_install_alone(exporter):
    assert {one.install for one in exporter.attempts("for-all")} == {"pay", "ads"}
    assert {one.install for one in exporter.attempts("for-pay")} == {"pay"}
    done = from_laptop(exporter, "for-pay", "attempts", "--install", "ads")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("403: this token is good only for pay\n")


def test_an_empty_answer_is_explained_from_the_tokens_install_alone(exporter):
    question = "attempts", "etl", "fine", "--try", "9"
    assert "but none with --try 9" in from_laptop(exporter, "for-all", *question).stderr
    assert "but none with TASK 'fine'" in from_laptop(exporter, "for-pay", *question).stderr


@pytest.mark.parametrize("query", ["limit=0", "state=odd", "what=1", "dag_id=%00", "loop=a&loop=b"])
def test_a_wrong_query_is_refused(exporter, query):
    assert exporter.request("GET", f"/v1/attempts?{query}", "for-all").status == 400


def test_bad_lines_and_other_installs_are_skipped_and_counted(exporter):
    reply = exporter.request("POST", "/v1/facts", "for-agents", body=b"nonsense\n")
    assert reply.status == 204
    assert exporter.metric("exporter_facts_total", outcome="invalid") == 1
    assert exporter.metric("exporter_facts_total", outcome="foreign") > 0


def test_facts_that_only_a_newer_exporter_knows_cost_no_other(exporter):
    known = recent("mixed", "ads").created().facts
    lines = encode_facts([replace(known[0], version=2)])
    lines += encode_facts(known[:1]).replace(b'"type":"', b'"type":"new_') + encode_facts(known)
    before = exporter.metric("exporter_facts_total")
    assert exporter.request("POST", "/v1/facts", "for-agents", body=lines).status == 204
    assert len(exporter.attempts("for-all", task_id="mixed")) == 1
    assert exporter.metric("exporter_facts_total") == before + len(known) + 2
    assert "upgrade the exporter" in exporter.output()


def test_explain_from_a_laptop(exporter):
    done = from_laptop(exporter, "for-pay", "explain", "etl", "big")
    assert "Killed: out of memory. Peak 512 MiB of a 512 MiB limit." in done.stdout
    assert "  execution      12 s  ················████████████████████████\n" in done.stdout


def test_attempts_reads_the_ledger_of_a_running_exporter_itself(exporter):
    done = run_command("attempts", "--state", "failed", "--json", "--config", exporter.config_file)
    (found,) = json.loads(done.stdout)
    assert (found["task_id"], found["duration_seconds"], found["cpu_seconds"]) == ("big", 13, 5)


def test_a_taken_port_gives_one_line(exporter, tmp_path):
    env = {"PODLIGHT_STATE_DIR": str(tmp_path)}
    done = run_command("exporter", "--config", exporter.config_file, env=env)
    expected = f"podlight: cannot listen on {exporter.address}: Address already in use\n"
    assert (done.returncode, done.stderr) == (1, expected)


def test_a_kill_loses_no_acknowledged_fact_and_no_closing_line(tmp_path, ledger_url):
    with Loki() as loki:
        settings = {"exporter": {"ledger_url": ledger_url}, "loki": {"url": loki.url}}
        loki.hang = True
        with run_exporter(tmp_path, **settings) as exporter:
            assert exporter.send(recent("load").whole().facts) == 204
            exporter.kill()
            loki.hang = False
            exporter.start()
            wait_for(lambda: exporter.metric("task_attempts_total") == 1, "the count")
            wait_for(lambda: loki.entries, "the closing lines")
            exporter.stop()
        assert "".join(loki.lines(task_id="load")).count("Log complete") == 1


def test_a_stalled_ledger_refuses_more_facts_and_still_answers_probes_and_scrapes(
    tmp_path, ledger_url
):
    def post(task):
        body = encode_facts(recent(task).created().facts)
        client = stack.enter_context(socket.create_connection(address, timeout=60))
        head = b"POST /v1/facts HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
        client.sendall(head + body)
        waiting.register(client, selectors.EVENT_READ)
        return client

    with (
        run_exporter(tmp_path, exporter={"ledger_url": ledger_url}) as exporter,
        ExitStack() as stack,
        selectors.DefaultSelector() as waiting,
    ):
        address = "127.0.0.1", int(exporter.address.partition(":")[2])
        assert exporter.send(recent("before").up().facts) == 204
        count_threads = psutil.Process(exporter.process.pid).num_threads
        threads_before = count_threads()
        with closing(lock_ledger(tmp_path, ledger_url)):
            clients = [post(f"t{number}") for number in range(MAX_WAITING_REQUESTS + 20)]
            wait_for(lambda: len(waiting.select(0)) >= 20, "the refusals")
            assert exporter.request("GET", "/healthz", timeout=20).status == 200
            assert exporter.metric("open_attempts") == 1
            assert count_threads() < threads_before + 5
        statuses = [client.recv(12)[-3:] for client in clients]
        assert set(statuses) <= {b"204", b"503"}
        assert statuses.count(b"503") >= 20
        assert len(exporter.attempts(limit=1000)) == 1 + statuses.count(b"204")
        assert exporter.send(recent("after").up().facts) == 204


def lock_ledger(folder, url):
    """Return a connection that keeps all others from writing until it is closed."""
    if url:
        connection = psycopg.connect(url)
        connection.execute("LOCK TABLE records")
    else:
        connection = sqlite3.connect(folder / "state/ledger.db", isolation_level=None)
        connection.execute("BEGIN IMMEDIATE")
    return connection


@pytest.mark.servers
def test_prometheus_counts_a_first_run_and_none_twice_across_a_restart(tmp_path):
    def ask(query):
        return [value for _, value in server.query(query)]

    total = 'podlight_task_attempts_total{state="success"}'
    with (
        run_exporter(tmp_path, exporter={"scrape_seconds": 1.5}) as exporter,
        prometheus(tmp_path / "prometheus", {"exporter": exporter.address}) as server,
    ):
        wait_for(lambda: ask("up") == [1], "the first scrape")
        first = recent("load").whole().facts
        exporter.send(first + recent("big").out_of_memory().facts + recent("open").up().facts)
        wait_for(lambda: ask(f"sum({total})") == [1], "the first run")
        exporter.kill()
        exporter.start()
        exporter.send(first + recent("load", run="r2").whole().facts)
        wait_for(lambda: ask(f"sum({total})") == [2], "the second run")
        assert ask(f"sum(max_over_time({total}[5m]) - min_over_time({total}[5m]))") == [2]
        assert ask(f"sum(resets({total}[5m]))") == [0]
        assert 2 <= ask(f"sum(increase({total}[5m]))")[0] < 3
        promtool("check", "metrics", text=exporter.metrics())
