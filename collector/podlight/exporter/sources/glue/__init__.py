"""This package reads the runs of AWS Glue jobs into the ledger."""
