"""Sources observe Kubernetes and the databases, and hand what they see to ingest as facts."""
