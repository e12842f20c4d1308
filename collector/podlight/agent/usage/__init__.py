"""Measures what pods use, from their cgroups and sockets."""
