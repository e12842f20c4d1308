"""Turns the bytes of CRI logs into whole, ordered lines. No I/O and no clock."""
