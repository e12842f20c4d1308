"""The process on each node that ships pod logs and passes facts on."""
