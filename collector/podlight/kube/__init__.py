"""Lists and watches Kubernetes objects, and turns pods into facts."""
