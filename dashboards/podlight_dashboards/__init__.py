"""Grafana dashboards and alert rules. Only `boards` and `generate` need the Foundation SDK."""
