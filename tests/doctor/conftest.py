from tests.agent.conftest import loki, node, splunk  # noqa: F401
