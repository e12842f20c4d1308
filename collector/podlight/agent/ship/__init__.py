"""Drains the spool into the stores and the exporter."""
