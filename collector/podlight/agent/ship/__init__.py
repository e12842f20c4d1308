"""This package drains the spool into the stores and the exporter."""
