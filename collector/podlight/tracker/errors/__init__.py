"""This package keeps each failure under its error group, and answers questions about them."""
