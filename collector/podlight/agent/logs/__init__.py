"""Knows each container's log: whose it is, whether it ships, and when it has ended."""
