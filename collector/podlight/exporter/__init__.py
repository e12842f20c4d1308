"""The process that merges facts into the ledger and publishes it."""
