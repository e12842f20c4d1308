"""The agent runs on each node, ships pod logs to the stores and sends facts to the exporter."""
