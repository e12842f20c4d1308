"""The ledger stores attempts, pods, counters, events and the outbox, in SQLite or PostgreSQL."""
