"""Lifecycle spans: a run, its attempts and their phases. See `podlight.model.trace`."""
