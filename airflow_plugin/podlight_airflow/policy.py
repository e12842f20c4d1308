"""The entry point that Airflow imports in every one of its processes."""
