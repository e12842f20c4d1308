"""Finds why logs or metrics are missing. Each part's module imports only what its image has."""
