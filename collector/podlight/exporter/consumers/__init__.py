"""Consumers act on what ingest has committed. None imports another."""
