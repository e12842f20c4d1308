"""This package knows whose each log is, whether it is shipped, and when it has ended."""
