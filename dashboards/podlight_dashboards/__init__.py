"""Holds the Grafana dashboards and the alert rules. Only generating them needs Grafana's SDK."""
