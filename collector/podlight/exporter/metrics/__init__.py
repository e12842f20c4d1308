"""The series that the exporter counts and serves to Prometheus."""
