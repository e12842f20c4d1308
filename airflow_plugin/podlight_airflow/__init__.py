"""The Airflow plugin: console lines, spans, the log reader and pod annotations."""

__version__ = "0.2.0"
"""The package's metadata has it too, but reading that would cost each task 3 ms."""
