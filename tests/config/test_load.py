import pytest

from podlight.config.load import list_ignored, load_settings
from podlight.model.errors import PodlightError

CLEAN = """\
cluster: prod
kubernetes: false
loki: {url: "http://loki:3100", tenant: "007"}
installs:
  pay-eu:
    namespaces: [pay]
    team: "no"
  ads:
    splunk: {url: "https://splunk:8088", index: ads}
agent:
  spool_mib: 64
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **environ):
        file = tmp_path / "podlight.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(file, environ)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("64", '"64"').replace("false", "'No'"),
        CLEAN.replace('"', ""),
        CLEAN.replace("[pay]", "pay") + "splunk:\n",
    ],
    ids=["crlf", "bom", "utf-16", "quoted", "unquoted", "loose"],
)
def test_a_file_reads_the_same_however_it_is_saved_or_typed(load, text):
    assert load(text) == load(CLEAN)


def test_an_installs_stores_replace_the_top_level_ones(load):
    settings = load(CLEAN)
    assert list(settings.resolve_install("pay-eu").stores()) == ["loki"]
    assert list(settings.resolve_install("ads").stores()) == ["splunk"]


def test_the_environment_overrides_any_key(load):
    settings = load(
        CLEAN,
        PODLIGHT_LOKI__URL="http://other",
        PODLIGHT_INSTALLS__PAY_EU__NAMESPACES="[a, b]",
        PODLIGHT_AGENT__SPOOL_MIB="8",
    )
    assert (settings.loki.url, settings.loki.tenant) == ("http://other", "007")
    assert settings.installs["pay-eu"].namespaces == ("a", "b")
    assert settings.agent.spool_mib == 8


def test_the_variables_that_kubernetes_injects_are_ignored():
    injected = {
        "PODLIGHT_PORT": "tcp://10.0.0.1:9465",
        "PODLIGHT_EXPORTER_SERVICE_HOST": "10.0.0.1",
    }
    assert load_settings(None, injected) == load_settings(None, {})
    mistyped = {"PODLIGHT_LOKI_URL": "x", "PODLIGHT_LOKI__URL": "x", "PODLIGHT_CONFIG": "x"}
    assert list_ignored(injected | mistyped) == ["PODLIGHT_LOKI_URL"]


def test_an_anchor_shares_settings_and_a_choice_has_any_case(load):
    settings = load("loki: &a {url: 'http://a'}\nsplunk: {<<: *a}\nplugin: {format: Text}")
    assert (settings.splunk.url, settings.plugin.format) == ("http://a", "text")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loki: {urll: x}", "loki.urll: unknown key; is it url?"),
        ("tracker: {prices: {cpu_hour: 1}}", "cpu_hour: unknown key; is it core_hour?"),
        ("tracker: {prices: {memory_hour: 1}}", "is it gib_hour?"),
        ("agent: {spoolMB: 1}", "is it spool_mib?"),
        ("tracker: {prices: {disk: 1}}", "the keys here are currency, core_hour"),
        ("loki: {url:x}", "loki.url: unknown key; a colon and a space"),
        ("cluster: \u201cprod\u201d", "cluster: it stands in curly quotes"),
        ("agent:\n  exclude:\n  - namespaces: a, b", "exclude[0].namespaces: write a list as"),
        ("plugin: {format: xml}", "plugin.format: it must be one of json, text"),
        ("loki:\n  password: &abc", "line 2: a value that begins with &"),
        ("cluster: !!int a", "line 1: a value that begins with"),
        ("# nothing\n", "it is empty"),
        ("loki: {url: 'http://a', timeout_seconds: inf}", "loki.timeout_seconds: Expected `float`"),
        ("agent: {spool_mib: lots}", "agent.spool_mib: Expected `int`"),
        ("installs: {a: {}, b: {loki: {url: nope}}}", "installs.b.loki: url must look like"),
        ("installs: {a: {}, b: {namespaces: [a]}}", "both a and b have namespace a"),
        ("cluster: a\ncluster: b", "line 2: cluster is given twice"),
        ("agent:\n\tnode: a", r"line 2: found character '\t'"),
        ("just words", "must hold `key: value` lines"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "more than 100,000 values"),
        ("#" * 2_000_000, "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(PodlightError) as caught:
        load(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "loki: {url: 'htp://me:hunter2@a'}",
        "loki: {token: 'hunter2}",
        "loki: {token:hunter2}",
        "loki: {token: *hunter2}",
        "loki: {token: !hunter2 }",
    ],
)
def test_no_message_or_repr_shows_a_secret(load, text):
    with pytest.raises(PodlightError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)
    assert "hunter2" not in repr(load("loki: {url: 'http://a', token: hunter2}").loki)
