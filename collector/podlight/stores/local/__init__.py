"""This package is the local store: one SQLite file in a folder of this machine."""
