"""A real agent reaching its stores: routing, TLS, proxies and credentials."""

import base64
import ssl

import pytest
import trustme

from tests.servers.loki import Loki
from tests.servers.proxy import proxy_to
from tests.servers.splunk import Splunk
from tests.support.waiting import free_port, wait_for


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


def test_a_private_ca_and_a_client_certificate_are_both_needed(node, authority, tls, ca_file):
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(tls)
    cert_file = node.folder / "client.pem"
    authority.issue_cert("agent").private_key_and_cert_chain_pem.write_to_path(cert_file)
    with Loki(tls=tls) as loki:
        given = {
            "both": {"ca_file": ca_file, "cert_file": str(cert_file)},
            "no-ca": {"cert_file": str(cert_file)},
            "no-cert": {"ca_file": ca_file},
        }
        installs = {name: {"loki": {"url": loki.url, **files}} for name, files in given.items()}
        agent = node.start(installs=installs)
        for name in given:
            node.task("load", name).print(name)
        wait_for(lambda: agent.metric("send_errors_total", install="no-ca"))
        wait_for(lambda: agent.metric("send_errors_total", install="no-cert"))
        assert wait_for(loki.lines) == ["both"]
        assert "certificate verify failed" in agent.output()


@pytest.mark.parametrize("where", ["setting", "environment"])
def test_requests_go_through_the_proxy(node, tls, ca_file, where):
    with Splunk(tls=tls) as splunk, proxy_to(splunk.url) as (address, heads):
        proxy = f"http://me:p%40ss@{address}"
        settings = {"url": splunk.url, "token": splunk.token, "ca_file": ca_file}
        if where == "setting":
            node.start(splunk={**settings, "proxy": proxy})
        else:
            env = {"https_proxy": proxy, "http_proxy": "", "no_proxy": "", "NO_PROXY": ""}
            node.start(splunk=settings, env=env)
        node.task("load").print("hello")
        assert wait_for(splunk.lines) == ["hello"]
        assert base64.b64encode(b"me:p@ss").decode() in heads[0]
        assert splunk.token not in heads[0]


def test_a_rotated_token_is_taken_up_with_no_restart_and_never_printed(node, splunk):
    file = node.folder / "token"
    file.write_text(f"{splunk.token}\n")
    agent = node.start(splunk={"url": splunk.url, "token_file": str(file)})
    log = node.task("load")
    log.print("before")
    wait_for(splunk.lines)
    splunk.token = "rotated-token"
    log.print("after")
    wait_for(lambda: agent.metric("send_errors_total", reason="credentials"))
    file.write_text(splunk.token)
    wait_for(lambda: splunk.lines() == ["before", "after"], "the line that waited")
    assert "-token" not in agent.output() + agent.metrics()


def test_each_install_reaches_its_own_store_alone(node, loki, splunk):
    hec = {"url": splunk.url, "token": splunk.token}
    node.start(installs={"a": {"loki": {"url": loki.url}}, "b": {"splunk": hec}})
    for namespace in ("unlisted", "a", "b"):
        node.task("load", namespace).print(namespace)
    wait_for(lambda: loki.lines() and splunk.lines(), "both stores")
    node.agents[-1].stop()
    assert (loki.lines(), splunk.lines()) == (["a"], ["b"])


def test_a_hanging_store_holds_up_no_other_and_then_catches_up(node, loki, splunk):
    loki.hang = True
    hec = {"url": splunk.url, "token": splunk.token}
    node.start(loki={"url": loki.url, "timeout_seconds": 600}, splunk=hec)
    log = node.task("load")
    for line in "abc":
        log.print(line)
        wait_for(lambda: line in splunk.lines(), line)  # noqa: B023
    loki.hang = False
    wait_for(lambda: loki.lines() == list("abc"), "Loki to catch up")


def test_a_corrected_address_and_tenant_deliver_what_was_waiting(node, loki):
    agent = node.start(loki={"url": f"http://127.0.0.1:{free_port()}", "tenant": "typo"})
    log = node.task("load")
    log.print("a", "b")
    wait_for(lambda: agent.metric("send_errors_total", store="loki"))
    node.delete(log)
    agent.kill()
    node.start(loki={"url": loki.url, "tenant": "right"})
    wait_for(lambda: loki.lines(tenant="right") == ["a", "b"], "the lines that waited")
