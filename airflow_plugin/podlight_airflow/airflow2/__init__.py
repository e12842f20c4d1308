"""The wrappers around Airflow 2's local task job, raw task and triggerer."""
