"""The configuration that the chart renders, as the real loader reads it."""

import re
from string import Template

import pytest
import yaml

from podlight.config.load import load_settings
from tests.chart.rendering import LOKI, Refused, Rendered
from tests.chart.schema import STORES
from tests.cluster.harness.layout import REPO

pytestmark = pytest.mark.cluster

SPLUNK = {"url": "https://splunk:8088", "token_secret": "hec"}
PARTS = ("agent", "exporter")


@pytest.fixture
def load(tmp_path):
    def load(chart, part):
        (tmp_path / "podlight.yaml").write_text(chart.configuration(part))
        return load_settings(tmp_path / "podlight.yaml", environ={})

    return load


def test_a_loki_url_is_enough_and_the_agent_finds_the_exporter(load):
    chart = Rendered({"loki": LOKI}, release="logs", namespace="platform")
    agent, exporter = load(chart, "agent"), load(chart, "exporter")
    service = chart.one("Service", "exporter")

    assert agent.loki.url == exporter.loki.url == LOKI["url"]
    assert agent.agent.exporter_url == (
        f"http://{service['metadata']['name']}.platform.svc:{service['spec']['ports'][0]['port']}"
    )
    assert exporter.exporter.agent_accounts == (
        f"platform/{chart.pod('agent')['serviceAccountName']}",
    )


@pytest.mark.parametrize("part", PARTS)
def test_a_splunk_url_and_a_secrets_name_are_enough(load, part):
    chart = Rendered({"splunk": SPLUNK})

    assert chart.secret_files(part) == {
        load(chart, part).splunk.token_file: ("hec", "token", False)
    }


def test_any_setting_passes_through_as_typed(load):
    values = {
        "cluster": "no",
        "loki": LOKI | {"tenant": "007", "batch_bytes": 2_000_000},
        "config": {
            "agent": {
                "redact": [r"card=\d{4} {{ .Values }}", "a: b\n#"],
                "flush_seconds": 0.25,
                "take_over": False,
                "exclude": [{"labels": {"token": "x", "has_secret": "yes"}}],
            }
        },
    }
    settings = load(Rendered(values), "agent")

    assert (settings.cluster, settings.loki.tenant) == ("no", "007")
    assert settings.loki.batch_bytes == 2_000_000
    assert list(settings.agent.redact) == values["config"]["agent"]["redact"]
    assert (settings.agent.flush_seconds, settings.agent.take_over) == (0.25, False)
    assert settings.agent.exclude[0].labels == {"token": "x", "has_secret": "yes"}


@pytest.mark.parametrize("part", PARTS)
def test_only_installs_are_collected_each_to_its_own_store(load, part):
    installs = {"search": {}, "payments": {"namespaces": ["pay", "pay-jobs"], "splunk": SPLUNK}}
    values = {"loki": LOKI, "installs": installs}
    assert load(Rendered(values), part).find_install("other") == "other"
    settings = load(Rendered(values | {"only_installs": list(installs)}), part)

    found = [settings.find_install(name) for name in ("search", "pay-jobs", "other")]
    assert found == ["search", "payments", None]
    assert list(settings.resolve_install("search").stores()) == ["loki"]
    assert list(settings.resolve_install("payments").stores()) == ["splunk"]


def test_secrets_that_shipping_does_not_need_stay_off_the_nodes(load):
    database = {"url_secret": "airflow-db/connection", "poolers": [{"url_secret": "pooler"}]}
    chart = Rendered(
        {
            "loki": LOKI | {"ca_secret": "ca", "read": LOKI | {"token_secret": "reader"}},
            "installs": {"payments": {"metadata_database": database}},
            "config": {"exporter": {"token_secret": "api", "ledger_url_secret": "ledger/uri"}},
        }
    )
    settings, files = load(chart, "exporter"), chart.secret_files("exporter")
    database = settings.installs["payments"].metadata_database

    assert list(chart.secret_files("agent").values()) == [("ca", "ca.crt", False)]
    assert files[database.url_file] == ("airflow-db", "connection", True)
    assert files[database.poolers[0].url_file] == ("pooler", "url", True)
    assert files[settings.exporter.ledger_url_file] == ("ledger", "uri", False)
    assert files[settings.exporter.token_file] == ("api", "token", False)


def test_a_vendors_header_comes_from_a_secret(load):
    chart = Rendered({"otlp": LOKI | {"header_secrets": {"DD-API-KEY": "datadog/key", "B": "b"}}})
    files, headers = chart.secret_files("agent"), load(chart, "agent").otlp.header_files

    assert {name: files[file] for name, file in headers.items()} == {
        "DD-API-KEY": ("datadog", "key", False),
        "B": ("b", "token", False),
    }


def test_the_installs_api_tokens_are_a_whole_secret(load):
    chart = Rendered({"loki": LOKI, "config": {"exporter": {"install_tokens_secret": "teams"}}})
    folder = load(chart, "exporter").exporter.install_tokens_dir

    (mount,) = [
        one for one in chart.container("exporter")["volumeMounts"] if one["mountPath"] == folder
    ]
    (volume,) = [one for one in chart.pod("exporter")["volumes"] if one["name"] == mount["name"]]
    assert volume["secret"]["secretName"] == "teams"


def test_the_environment_can_come_from_secrets():
    source = {"secretKeyRef": {"name": "ledger", "key": "uri"}}
    variable = {"name": "PODLIGHT_EXPORTER__LEDGER_URL", "valueFrom": source}
    whole = {"secretRef": {"name": "hooks"}}
    chart = Rendered({"loki": LOKI, "exporter": {"env": [variable], "envFrom": [whole]}})

    assert variable in chart.container("exporter")["env"]
    assert chart.container("exporter")["envFrom"] == [whole]
    assert variable not in chart.container("agent")["env"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "No log store is set: set loki.url"),
        ({"installs": {"a": {"loki": LOKI}, "b": {}}}, "No log store is set for the install b"),
        ({"splunk": {"url": "https://splunk:8088"}}, "Splunk needs a token"),
        ({"loki": {"tenant": "a"}}, "url"),
        ({"loki": {"url": "loki:3100"}}, "/loki/url"),
        ({"loki": LOKI | {"token_secret": "../x"}}, "loki.token_secret must be the name of"),
        ({"loki": LOKI, "lokii": {}}, "lokii"),
        ({"loki": LOKI, "agent": {"spool_mib": 1}}, "spool_mib"),
        ({"loki": LOKI, "config": {"local": {"path": "/logs"}}}, "'local' not allowed"),
        ({"loki": LOKI, "config": {"tracker": {"timezone": "Berlin"}}}, "/tracker/timezone"),
        ({"loki": LOKI, "config": {"agent": {"redact": ["(?=x)"]}}}, "Perl syntax: `(?=`"),
        ({"loki": LOKI, "config": {"agent": {"redact": "x*"}}}, "matches an empty line"),
        ({"loki": LOKI, "config": {"agent": {"spool_mib": 0}}}, "/config/agent/spool_mib"),
        ({"loki": LOKI, "config": {"tracker": {"routes": {"a": {}}}}}, "routes.a needs url_secret"),
        ({"loki": LOKI, "installs": {"a": {"metadata_database": {}}}}, "needs url_secret"),
        ({"loki": LOKI, "installs": {"a": {}, "b": {"namespaces": "a"}}}, "both a and b have"),
        (
            {"loki": LOKI, "installs": {"a": {"namespaces": ["b"]}}, "only_installs": ["b"]},
            "b is a namespace of the install a",
        ),
        ({"installs": {"a": {"loki": LOKI}}, "only_installs": ["a", "b"]}, "for the install b"),
        (
            {"loki": LOKI, "config": {"tracker": {"prices": {"nodes": [{"labels": {"x": "y"}}]}}}},
            "add x to config.exporter.node_labels",
        ),
    ],
)
def test_wrong_values_are_refused_by_name(values, message):
    with pytest.raises(Refused, match=re.escape(message)):
        Rendered(values)


def test_a_wrong_name_is_refused_with_the_right_ones():
    with pytest.raises(Refused, match=r"(?s)cpu_hour.*core_hour"):
        Rendered({"loki": LOKI}, "--set", "config.tracker.prices.cpu_hour=0.05")


@pytest.mark.parametrize("part", PARTS)
def test_values_may_have_any_form_that_the_settings_take(load, part):
    values = {
        "loki": LOKI | {"username": 12345678, "tenant": None},
        "installs": {"a": None, "b": {"namespaces": "jobs", "splunk": None}},
        "only_installs": "b",
        "config": {
            "ship_unmasked": ["dbt"],
            "agent": {"listen": None, "sampling": {"enabled": "No"}},
        },
    }
    settings = load(Rendered(values, "--set", "config.agent.flush_seconds=0.5"), part)

    assert (settings.loki.username, settings.agent.flush_seconds) == ("12345678", 0.5)
    assert [settings.find_install(one) for one in ("a", "jobs")] == [None, "b"]
    assert (settings.agent.listen, settings.agent.sampling.enabled) == ("0.0.0.0:9464", False)
    assert settings.ships_unmasked("b", "dbt")


@pytest.mark.parametrize("kind", STORES)
def test_each_kind_of_store_reaches_the_agent(load, kind):
    chart = Rendered({kind: LOKI | {"token_secret": "token"}})

    assert list(load(chart, "agent").stores()) == [kind]


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"loki": LOKI | {"password": "hunter2"}}, "loki.password"),
        ({"loki": {"url": "https://me:hunter2@loki"}}, "loki.url"),
        ({"otlp": LOKI | {"headers": {"DD-API-KEY": "hunter2"}}}, "otlp.headers.DD-API-KEY"),
        ({"loki": {"url": "htp://me:hunter2@loki"}}, "loki.url"),
        ({"installs": {"a": {"splunk": SPLUNK | {"token": "hunter2"}}}}, "installs.a.splunk.token"),
        ({"config": {"exporter": {"ledger_url": "postgresql://a:hunter2@db/x"}}}, "ledger_url"),
        ({"config": {"tracker": {"routes": {"a": {"url": "slack://hunter2"}}}}}, "routes.a.url"),
    ],
)
def test_a_secret_that_is_written_out_is_refused_and_not_repeated(values, key):
    with pytest.raises(Refused, match=re.escape(key)) as refusal:
        Rendered({"loki": LOKI} | values)
    assert "hunter2" not in str(refusal.value)


def test_the_manuals_values_files_render_and_load(load):
    manual = "".join(page.read_text() for page in REPO.glob("docs/*.md"))
    examples = re.findall(r"```yaml\n(# podlight-values\.yaml.*?)```", manual, re.S)

    assert len(examples) >= 2
    for example in examples:
        chart = Rendered({"loki": LOKI} | yaml.safe_load(example))
        assert all(load(chart, part).stores() for part in PARTS)


def test_the_readmes_values_point_airflow_at_the_exporter_and_leave_its_executor_alone(load):
    readme = (REPO / "README.md").read_text()
    variables = dict(re.findall(r"(\w+)=(\S+)", re.search(r"^REGISTRY=.*", readme, re.M)[0]))
    files = re.findall(r"cat > \S+ <<EOF\n(.*?)^EOF", readme, re.S | re.M)
    podlight, airflow = (yaml.safe_load(Template(one).substitute(variables)) for one in files)
    chart = Rendered(podlight, release="podlight", namespace="podlight")

    assert load(chart, "exporter").exporter.install_tokens_dir
    assert set(airflow) == {"images", "apiServer"}
    assert airflow["apiServer"]["env"][0]["value"] == load(chart, "agent").agent.exporter_url
