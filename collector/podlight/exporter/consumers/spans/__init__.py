"""This consumer sends the spans of runs, attempts and phases. See `podlight.model.trace`."""
