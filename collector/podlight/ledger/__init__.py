"""The stored attempt records."""
