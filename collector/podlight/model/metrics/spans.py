"""What the exporter says of its lifecycle spans."""

from podlight.model.metrics import Metric

SPANS = Metric(
    "podlight_exporter_spans_total",
    "counter",
    "Lifecycle spans by stage: `made`, then `sent` or `failed`. "
    "What is made and never gets further was dropped from a full queue.",
    ("stage",),
)
