"""Logs, traces and metrics for Apache Airflow task pods on Kubernetes."""
