"""Consumers act on the events that ingest has committed, and `runner` feeds each one.

None imports another. Each is a function of a transaction and the attempts that changed.
"""
