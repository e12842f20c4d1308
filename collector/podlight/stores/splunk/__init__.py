"""This package writes to Splunk's HTTP Event Collector, and reads from its search API."""

BLANK = "\u200b"
"""Ends a line that has nothing but white space, which Splunk would refuse."""
