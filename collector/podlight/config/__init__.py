"""Declares the settings, and reads them from the file and the environment."""
