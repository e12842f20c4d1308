"""The log back ends. Each owns its writing and its reading."""
