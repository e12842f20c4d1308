"""This package turns CRI logs into whole, ordered lines. It has no I/O and no clock."""
