"""Renders the pages that Airflow shows, from the exporter's API. It imports nothing of Airflow."""
