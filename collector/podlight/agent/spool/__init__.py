"""The bounded queue on disk between reading and sending."""
