"""This package prices AWS Glue runs, ties them to attempts, and answers for them."""
