"""Describes DAG runs: their graphs, their attempts, and what each task instance waited for."""
