"""This package serves the exporter's HTTP routes, and decides who may call them."""
