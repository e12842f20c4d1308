"""Notices, cost, advice and the report, all drawn from the ledger."""
