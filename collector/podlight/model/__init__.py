"""Podlight's values and the pure decisions about them. No I/O, and no import from outside."""
