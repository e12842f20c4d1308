"""This package is the bounded queue on disk between reading and sending."""
