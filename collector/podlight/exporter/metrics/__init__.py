"""This package counts the exporter's series, and serves them from a snapshot."""
