"""The scheduler's view, from the metadata database of Airflow 2.11 or 3."""
