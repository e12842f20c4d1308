"""Tells a task's owners when it fails or runs away."""
