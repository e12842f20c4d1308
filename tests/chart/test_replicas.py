"""The chart with several exporter replicas, and the step that moves a ledger to PostgreSQL."""

import pytest
import yaml

from tests.chart.rendering import LOKI, Refused, Rendered

pytestmark = pytest.mark.cluster
POSTGRESQL = {"exporter": {"ledger_url_secret": "ledger"}}


def render(config=POSTGRESQL, **exporter):
    return Rendered({"loki": LOKI, "config": config, "exporter": exporter})


def test_one_replica_has_the_ledger_alone_and_no_budget():
    chart = render({})
    spec = chart.one("Deployment")["spec"]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    assert "shared_ledger" not in chart.configuration("exporter")
    assert not chart.all("PodDisruptionBudget")


def test_replicas_share_the_ledger_and_stop_one_at_a_time():
    chart = render(replicas=3)
    spec, budget = (chart.one(kind)["spec"] for kind in ("Deployment", "PodDisruptionBudget"))
    assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (3, 0)
    assert budget == {"maxUnavailable": 1, "selector": spec["selector"]}
    assert yaml.safe_load(chart.configuration("exporter"))["exporter"]["shared_ledger"] is True
    assert not chart.all("PersistentVolumeClaim")
    assert {"name": "state", "emptyDir": {}} in chart.pod("exporter")["volumes"]

    service = chart.one("Service", "replicas")
    assert service["spec"]["selector"] == spec["selector"]["matchLabels"]
    (doctor,) = chart.one("Pod", "test-exporter")["spec"]["containers"]
    assert doctor["args"][-1] == service["metadata"]["name"]


def test_the_ledger_is_moved_before_the_exporter_starts():
    pod = render(moveLedger=True).pod("exporter")
    (move,), (exporter,) = pod["initContainers"], pod["containers"]
    assert move["args"] == ["exporter", "--move-ledger"]
    assert (move["volumeMounts"], move["env"]) == (exporter["volumeMounts"], exporter["env"])


@pytest.mark.parametrize(
    ("config", "exporter", "message"),
    [
        ({}, {"replicas": 2}, "exporter.replicas above 1 needs a PostgreSQL ledger"),
        ({}, {"moveLedger": True}, "exporter.moveLedger needs a PostgreSQL ledger"),
        (POSTGRESQL, {"moveLedger": True, "replicas": 2}, "needs one replica and its volume"),
        (POSTGRESQL, {"replicas": 0}, "replicas"),
    ],
)
def test_values_that_would_lose_the_ledger_are_refused(config, exporter, message):
    with pytest.raises(Refused, match=message):
        render(config, **exporter)


def test_the_defaults_of_a_chart_without_replicas_are_refused():
    with pytest.raises(Refused, match="--reset-then-reuse-values"):
        render({}, replicas=None)
