"""Reads an install's databases: who holds their connections, and the scheduler's view."""
