"""Grafana dashboards and Prometheus rules, as Python."""
