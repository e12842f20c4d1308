"""Splunk, through its HTTP Event Collector and its search API."""

BLANK = "\u200b"
"""Ends a line that has nothing but white space, which Splunk would refuse."""
