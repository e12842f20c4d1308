"""The HTTP routes of the exporter, who may call them, and how many requests they admit."""
