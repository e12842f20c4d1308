"""HTTP clients and servers, set up from the settings."""
