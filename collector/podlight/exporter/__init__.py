"""The exporter merges facts into the ledger, and acts on them. `app` shows the whole flow."""
