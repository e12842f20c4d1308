"""This package decides on notices about failed or oversized attempts, and words them."""
