"""Where money can be saved."""
