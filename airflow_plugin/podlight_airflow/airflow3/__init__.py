"""The wrappers around Airflow 3's supervisor, task runner and triggerer."""
