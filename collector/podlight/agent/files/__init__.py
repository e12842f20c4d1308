"""Finds log files and follows them through rotation. Knows nothing of Airflow."""
