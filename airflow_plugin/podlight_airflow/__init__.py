"""The Airflow plugin: console lines, spans, the log reader and pod annotations."""
